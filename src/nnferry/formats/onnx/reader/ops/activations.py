"""Activation functions, clipping, softmax and dropout."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import axis_in, expect_floats, one_of, scalar
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import BOOL, FLOAT32, Builder, OpName, Value, dims, require
from nnferry.ops.movement import along_axis, reshape_to

_PLAIN: dict[str, OpName] = {
    "HardSwish": "hard_swish", "Relu": "relu", "Sigmoid": "sigmoid", "Softplus": "softplus", "Tanh": "tanh",
}  # fmt: skip


@reads(*_PLAIN)
def plain(b: Builder, x: Value, *, ctx: NodeContext) -> list[Value]:
    return b.apply(_PLAIN[ctx.op_type], x)


@reads("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.leaky_relu(x, slope=alpha)


@reads("PRelu")
def prelu(b: Builder, x: Value, slope: Value, *, ctx: NodeContext) -> Value:
    if ctx.opset < 7 and slope.rank == 1 and x.rank > 2:
        slope = along_axis(b, slope, 1, x.rank)
    return b.prelu(x, slope)


@reads("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.elu(x, alpha=alpha)


@reads("Selu")
def selu(b: Builder, x: Value, *, ctx: NodeContext, alpha: float | None = None, gamma: float | None = None) -> Value:
    if alpha is None:
        alpha = 1.6732 if ctx.opset < 6 else 1.6732631921768188
    if gamma is None:
        gamma = 1.0507 if ctx.opset < 6 else 1.0507010221481323
    return b.mul(b.elu(x, alpha=alpha), gamma)


@reads("Celu")
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    expect_floats(x)
    require(alpha != 0, "alpha cannot be 0")
    if alpha == 1:
        return b.elu(x)
    return b.add(b.relu(x), b.mul(b.expm1(b.div(b.minimum(x, 0), alpha)), alpha))


@reads("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.hard_sigmoid(x, alpha=alpha, beta=beta)


@reads("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    expect_floats(x)
    return b.where(b.greater(x, alpha), x, 0)


@reads("Shrink")
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.is_float else b.cast(x, dtype=FLOAT32)
    above = b.where(b.greater(real, lambd), b.sub(real, bias), 0)
    return b.cast(b.where(b.less(real, -lambd), b.add(real, bias), above), dtype=x.dtype)


@reads("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.abs(x), 1))


@reads("Mish")
def mish(b: Builder, x: Value) -> Value:
    return b.mul(x, b.tanh(b.softplus(x)))


@reads("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    return b.gelu(x, approximate=one_of(approximate, ("none", "tanh"), "the approximation") == "tanh")


@reads("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    expect_floats(x)
    return b.silu(x) if alpha == 1 else b.mul(x, b.sigmoid(b.mul(x, alpha)))


@reads("SwiGLU")
def swiglu(b: Builder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return b.mul(swish(b, gate, alpha=alpha), x)


@reads("GeGLU")
def geglu(b: Builder, gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return b.mul(gelu(b, gate, approximate=approximate), x)


@reads("Clip", inputs_since=11)
def clip(b: Builder, x: Value, min: Value | None, max: Value | None) -> Value:
    low, high = (None if bound is None else scalar(b, bound, x.dtype) for bound in (min, max))
    if x.is_float and all(bound is None or bound.is_constant for bound in (low, high)):
        floor = -math.inf if low is None else low.scalar()
        ceiling = math.inf if high is None else high.scalar()
        return b.relu(x) if (floor, ceiling) == (0, math.inf) else b.clip(x, low=floor, high=ceiling)
    x = x if low is None else b.maximum(x, low)
    return x if high is None else b.minimum(x, high)


@reads("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(b: Builder, x: Value, *, ctx: NodeContext, axis: int = -1) -> Value:
    axis = axis_in(axis, x.rank)
    if ctx.op_type == "Hardmax":
        positions = along_axis(b, b.range(0, x.shape[axis], 1), axis, x.rank)
        return b.cast(b.equal(b.arg_max(x, axis=axis), positions), dtype=x.dtype)
    return b.softmax(x, axis=axis) if ctx.op_type == "Softmax" else b.log_softmax(x, axis=axis)


@reads("Softmax", "LogSoftmax", "Hardmax")
def flattening_softmax(b: Builder, x: Value, *, ctx: NodeContext, axis: int = 1) -> Value:
    """Before opset 13, `axis` and all later axes count as one."""
    axis = axis_in(axis, x.rank)
    spanned = [index for index in range(axis, x.rank) if x.shape[index] != 1] or [axis]
    if len(spanned) == 1:
        return softmax(b, x, ctx=ctx, axis=spanned[0])
    rows = reshape_to(b, x, [*x.shape[:axis], dims.product(x.shape[axis:])])
    return reshape_to(b, softmax(b, rows, ctx=ctx), x.shape)


@reads("Dropout", inputs_since=12)
def dropout(
    b: Builder,
    x: Value,
    ratio: Value | None,
    training_mode: Value | None,
    *,
    ctx: NodeContext,
    seed: int = 0,
    is_test: int = 0,
) -> list[Value]:
    """Inference keeps every element, so the seed has no effect. Runtimes ignore the early `is_test` too."""
    keeps_all = training_mode is None or training_mode.scalar() is False or (ratio is not None and ratio.scalar() == 0)
    if not keeps_all:
        raise UnsupportedError("training mode is not supported; export the model for inference")
    if not ctx.wants(1):
        return [x]
    return [x, b.broadcast_to(b.value(1, BOOL if ctx.opset >= 10 else x.dtype), x.shape)]
