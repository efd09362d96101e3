"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nnferry.formats.mnn.reader.operands import Floats, Ints, as_flags, as_int32, per_channel
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.values import Tagged
from nnferry.ir import BOOL, FLOAT32, Array, Builder, OpName, Value, require
from nnferry.ops.norms import scale_and_shift
from nnferry.passes.algebra import scalar_operand

_DIRECT: dict[str, OpName] = {
    "ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div", "REALDIV": "div", "FLOORDIV": "floor_div", "POW": "pow",
    "MINIMUM": "minimum", "MIN_TEMP": "minimum", "MAXIMUM": "maximum", "MAX_TEMP": "maximum", "ATAN2": "atan2",
    "GREATER": "greater", "GREATER_EQUAL": "greater_equal", "LESS": "less", "LESS_EQUAL": "less_equal",
    "EQUAL": "equal", "NOTEQUAL": "not_equal", "BITWISE_AND": "bit_and", "BITWISE_OR": "bit_or",
    "BITWISE_XOR": "bit_xor", "LEFTSHIFT": "shift_left", "RIGHTSHIFT": "shift_right",
}  # fmt: skip
_COMPOSED: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "SquaredDifference": lambda b, x, y: b.square(b.sub(x, y)),
    "MUL_SILU": lambda b, x, y: b.mul(x, b.silu(y)),
    "LOGICALOR": lambda b, x, y: b.logical_or(as_flags(b, x), as_flags(b, y)),
    "LOGICALXOR": lambda b, x, y: b.not_equal(x, y) if x.is_float else b.cast(b.bit_xor(x, y), dtype=BOOL),
    # On integers the two remainders trade places.
    "MOD": lambda b, x, y: b.fmod(x, y) if x.is_float else b.mod(x, y),
    "FLOORMOD": lambda b, x, y: b.mod(x, y) if x.is_float else b.fmod(x, y),
}
_ELTWISE: dict[str, OpName] = {"PROD": "mul", "SUM": "add", "MAXIMUM": "maximum", "SUB": "sub"}


def combine(b: Builder, operation: str, x: Value, y: Value) -> Value:
    require(operation in _DIRECT or operation in _COMPOSED, f"the operation {operation} does not exist")
    result = b.apply(_DIRECT[operation], x, y)[0] if operation in _DIRECT else _COMPOSED[operation](b, x, y)
    return as_int32(b, result) if result.dtype == BOOL else result


def _as_rounding(b: Builder, below: Value, above: Value) -> Value | None:
    """Our own files round s to even as floor(s/2 + 1/4) + ceil(s/2 - 1/4)."""
    floor, ceil = below.made_by("floor"), above.made_by("ceil")
    up, down = floor and floor.input(0).made_by("add"), ceil and ceil.input(0).made_by("sub")
    if up and down and up.input(0) is down.input(0) and scalar_operand(up) == scalar_operand(down) == 0.25:
        return b.round(_doubled(b, up.input(0)))
    return None


def _doubled(b: Builder, x: Value) -> Value:
    if clip := x.made_by("clip"):
        return b.clip(_doubled(b, clip.input(0)), low=2 * clip.attrs["low"], high=2 * clip.attrs["high"])
    if (quotient := x.made_by("div")) and (divisor := scalar_operand(quotient)):
        return b.div(quotient.input(0), divisor / 2)
    return b.mul(x, 2)


@reads("BinaryOp")
def binary(b: Builder, x: Value, y: Value, *, op_type: str, activation_type: int, ctx: NodeContext) -> Tagged:
    require(activation_type in (0, 1), f"the activation {activation_type} does not exist")
    result = (_as_rounding(b, x, y) if op_type == "ADD" else None) or combine(b, op_type, x, y)
    layout = ctx.layout(1 if y.rank > x.rank else 0)
    return Tagged(b.relu(result) if activation_type else result, layout)


@reads("Eltwise")
def eltwise(b: Builder, x: Value, y: Value, *others: Value, type: str, coeff: Floats) -> Value:
    operands = [x, y, *others]
    if coeff[:2] == (1, 0):
        return x
    if coeff:
        require(type == "SUM" and len(coeff) == len(operands) and x.is_float, "its coefficients do not fit")
        operands = [
            value if factor == 1 else b.mul(value, factor) for value, factor in zip(operands, coeff, strict=True)
        ]
    return functools.reduce(lambda left, right: b.apply(_ELTWISE[type], left, right)[0], operands)


@reads("Select")
def select(b: Builder, condition: Value, x: Value, y: Value, *, ctx: NodeContext) -> Tagged:
    return Tagged(b.where(as_flags(b, condition), x, y), ctx.layout(1))


@reads("SpatialProduct", on_images=True)
def spatial_product(b: Builder, x: Value, plane: Value) -> Value:
    require(x.rank == 4, f"{x.type} is not an image")
    return b.mul(x, b.reshape(plane, [-1, 1, *x.shape[2:]]))


@reads("Scale", ignores="channels", on_images=True)
def scale(
    b: Builder, x: Value, *, scale_data: Array | None, bias_data: Array | None, external: Ints, ctx: NodeContext
) -> Value:
    if scale_data is None and external:
        scale_data, bias_data = ctx.model.external(external, FLOAT32, FLOAT32)
    shift = per_channel(b, bias_data, x, "biases") if bias_data is not None and bias_data.size else None
    return scale_and_shift(b, x, per_channel(b, scale_data, x, "scales"), shift)
