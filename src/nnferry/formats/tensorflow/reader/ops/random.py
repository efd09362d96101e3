"""Random numbers. Only their distribution is kept."""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.random import draw, draw_classes
from nnferry.ir import INT64, Builder, DType, Value

_SEEDS = "seed seed2"


@reads("RandomUniform", ignores=_SEEDS)
def uniform(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(draw(b, "random_uniform", shape_of(b, shape)), dtype=dtype)


@reads("RandomStandardNormal", ignores=_SEEDS)
def normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(draw(b, "random_normal", shape_of(b, shape)), dtype=dtype)


@reads("RandomUniformInt", ignores=f"{_SEEDS} Tout")
def uniform_integers(b: Builder, shape: Value, low: Value, high: Value) -> Value:
    draws = draw(b, "random_uniform", shape_of(b, shape))
    steps = b.cast(b.mul(draws, b.cast(b.sub(high, low), dtype=draws.dtype)), dtype=low.dtype)
    return b.minimum(b.add(steps, low), b.sub(high, 1))


@reads("Multinomial", ignores=_SEEDS)
def multinomial(b: Builder, logits: Value, count: Value, *, output_dtype: DType = INT64) -> Value:
    return draw_classes(b, logits, count, output_dtype)
