"""Elementwise operators of one operand."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import first, per_channel
from nnferry.formats.mnn.reader.table import reads
from nnferry.ir import Array, Builder, Value, require

_SAME_NAME = """ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P ACOSH SINH
    ASINH ATANH SIGN COSH ERF EXPM1 SIGMOID TANH SILU"""
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()}
_DIRECT |= {"BNLL": "softplus", "HARDSWISH": "hard_swish", "GELU_STANDARD": "gelu"}


def round_half_away(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    whole = b.floor(size)
    return b.mul(b.sign(x), b.where(b.greater_equal(b.sub(size, whole), 0.5), b.add(whole, 1), whole))


_COMPOSED: dict[str, Callable[[Builder, Value], Value]] = {
    "ROUND": round_half_away,
    "ERFC": lambda b, x: b.sub(1, b.erf(x)),
    "GELU": lambda b, x: b.gelu(x, approximate=True),
}


def _floats(x: Value) -> Value:
    require(x.is_float, f"it takes floats, not {x.type}")
    return x


@reads("UnaryOp", ignores="tableInt8")
def unary(b: Builder, x: Value, *, op_type: str) -> Value:
    if op_type in _DIRECT:
        return b.apply(_DIRECT[op_type], x)[0]
    if op_type not in _COMPOSED:
        raise UnsupportedError(f"the operation {op_type}")
    return _COMPOSED[op_type](b, _floats(x))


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
