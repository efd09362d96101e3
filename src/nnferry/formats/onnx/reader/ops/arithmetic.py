"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import axis_in, one_of
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import FLOAT32, FLOAT64, Builder, OpName, Value, require

_BINARY: dict[str, OpName] = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bit_and",
    "BitwiseOr": "bit_or",
    "BitwiseXor": "bit_xor",
    "Div": "div",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "mul",
    "Or": "logical_or",
    "Pow": "pow",
    "Sub": "sub",
    "Xor": "logical_xor",
}
_VARIADIC: dict[str, OpName] = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


@reads(*_BINARY, since=7)
def binary(b: Builder, x: Value, y: Value, *, ctx: NodeContext) -> Value:
    return _power(b, x, y) if ctx.op_type == "Pow" else b.apply(_BINARY[ctx.op_type], x, y)[0]


@reads(*_BINARY)
def binary_along_axis(
    b: Builder, x: Value, y: Value, *, ctx: NodeContext, axis: int | None = None, broadcast: int = 0
) -> Value:
    if broadcast and axis is not None:
        y = b.unsqueeze(y, axes=range(y.rank, x.rank - axis_in(axis, x.rank)))
    return binary(b, x, y, ctx=ctx)


def _power(b: Builder, x: Value, y: Value) -> Value:
    """The exponent may be of another type than the base, whose type the result has."""
    if x.is_float or not y.is_float or (y.is_constant and b.equal(b.floor(y), y).array().all()):
        return b.pow(x, b.cast(y, dtype=x.dtype))
    wide = FLOAT64 if y.dtype == FLOAT64 else FLOAT32
    whole = b.pow(x, b.cast(y, dtype=x.dtype))  # a float power can fall just short of a whole number
    fractional = b.cast(b.pow(b.cast(x, dtype=wide), b.cast(y, dtype=wide)), dtype=x.dtype)
    return b.where(b.equal(b.floor(y), y), whole, fractional)


@reads(*_VARIADIC)
def variadic(b: Builder, first: Value, *others: Value, ctx: NodeContext) -> Value:
    total = first
    for other in others:
        (total,) = b.apply(_VARIADIC[ctx.op_type], total, other)
    return b.div(total, 1 + len(others)) if ctx.op_type == "Mean" and others else total


@reads("Mod")
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    require(fmod in (0, 1), f"fmod must be 0 or 1, not {fmod}")
    return b.fmod(x, y) if fmod else b.mod(x, y)


@reads("BitShift")
def bit_shift(b: Builder, x: Value, y: Value, *, direction: str) -> Value:
    is_left = one_of(direction, ("LEFT", "RIGHT"), "the direction") == "LEFT"
    return b.shift_left(x, y) if is_left else b.shift_right(x, y)


@reads("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)
