"""Random numbers. Only their distribution is kept."""

from __future__ import annotations

from nnferry.formats.tensorflow.operators.operands import shape_of
from nnferry.formats.tensorflow.operators.table import reads
from nnferry.ir import INT64, Builder, DType, Value
from nnferry.ops.operands import check_rank, size_of

_SEEDS = "seed seed2"


def _drawn(b: Builder, op: str, shape: Value) -> Value:
    b.note("the model draws random numbers: the converted one draws others, from the same distribution")
    return b.emit(op, shape_of(b, shape))[0]


@reads("RandomUniform", ignores=_SEEDS)
def uniform(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(_drawn(b, "random_uniform", shape), dtype=dtype)


@reads("RandomStandardNormal", ignores=_SEEDS)
def normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(_drawn(b, "random_normal", shape), dtype=dtype)


@reads("RandomUniformInt", ignores=f"{_SEEDS} Tout")
def uniform_integers(b: Builder, shape: Value, low: Value, high: Value) -> Value:
    draws = _drawn(b, "random_uniform", shape)
    steps = b.cast(b.mul(draws, b.cast(b.sub(high, low), dtype=draws.dtype)), dtype=low.dtype)
    return b.minimum(b.add(steps, low), b.sub(high, 1))


@reads("Multinomial", ignores=_SEEDS)
def multinomial(b: Builder, logits: Value, count: Value, *, output_dtype: DType = INT64) -> Value:
    """The largest logit after adding Gumbel noise."""
    check_rank(logits, 2, "the logits")
    draws = _drawn(b, "random_uniform", b.value([logits.shape[0], size_of(b, count), logits.shape[1]]))
    noise = b.cast(b.log(b.neg(b.log(b.maximum(draws, 2.0**-24)))), dtype=logits.dtype)
    chosen = b.arg_max(b.sub(b.unsqueeze(logits, axes=[1]), noise), axis=2)
    return b.cast(b.squeeze(chosen, axes=[2]), dtype=output_dtype)
