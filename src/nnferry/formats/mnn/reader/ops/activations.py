"""Activation functions, clipping and softmax. Those that are a kind of UnaryOp are with that operator."""

from __future__ import annotations

import math

from nnferry.formats.mnn.reader.operands import first, per_channel
from nnferry.formats.mnn.reader.table import reads
from nnferry.ir import FLOAT32, Array, Builder, Value, require


@reads("Sigmoid")
def sigmoid(b: Builder, x: Value) -> Value:
    return b.sigmoid(x)


@reads("TanH")
def tanh(b: Builder, x: Value) -> Value:
    return b.tanh(x)


@reads("ReLU", table="Relu")
def relu(b: Builder, x: Value, *, slope: float = 0) -> Value:
    return b.leaky_relu(x, slope=slope) if slope else b.relu(x)


@reads("ReLU6", table="Relu6")
def clip(
    b: Builder, x: Value, low: Value | None, high: Value | None, *, min_value: float = 0, max_value: float = 6
) -> Value:
    if low is not None and high is not None:
        return b.minimum(b.maximum(x, first(b, low)), first(b, high))
    require(not math.isnan(min_value) and not math.isnan(max_value), "a bound is not a number")
    if x.is_float:
        return b.clip(x, low=min_value, high=max_value)
    lowest, highest = (int(min(max(bound, -(2**31)), 2**31 - 1)) for bound in (min_value, max_value))
    require(x.dtype.itemsize == 4, f"it cannot take {x.type}")
    return b.minimum(b.maximum(x, lowest), highest)


@reads("PReLU", table="PRelu", ignores="slopeCount", on_images=True)
def prelu(b: Builder, x: Value, *, slope: Array) -> Value:
    return b.leaky_relu(x, slope=slope.item()) if slope.size == 1 else b.prelu(x, per_channel(b, slope, x, "slopes"))


@reads("ELU")
def elu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.elu(x, alpha=alpha)


@reads("Selu")
def selu(b: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return b.mul(b.elu(x, alpha=alpha), scale)


@reads("Softmax", table="Axis")
def softmax(b: Builder, x: Value, *, axis: int) -> Value:
    return b.softmax(x, axis=axis)


@reads("Threshold", table="ELU")
def threshold(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.cast(b.greater(b.cast(x, dtype=FLOAT32), alpha), dtype=FLOAT32)
