"""TensorFlow's random operators, which TFLite shares. Only the distribution is kept."""

from __future__ import annotations

from nnferry.frontend.operands import check_rank, shape_of, size_of
from nnferry.ir import Builder, DType, OpName, Value


def draw(b: Builder, op: OpName, shape: Value) -> Value:
    b.note("the model draws random numbers: the converted one draws others, from the same distribution")
    return b.apply(op, shape_of(shape))[0]


def draw_classes(b: Builder, logits: Value, count: Value, dtype: DType) -> Value:
    """The largest logit after adding Gumbel noise."""
    check_rank(logits, 2, "the logits")
    draws = draw(b, "random_uniform", b.value([logits.shape[0], size_of(b, count), logits.shape[1]]))
    noise = b.cast(b.log(b.neg(b.log(b.maximum(draws, 2.0**-24)))), dtype=logits.dtype)
    chosen = b.arg_max(b.sub(b.unsqueeze(logits, axes=[1]), noise), axis=2)
    return b.cast(b.squeeze(chosen, axes=[2]), dtype=dtype)
