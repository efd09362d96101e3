"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nnferry.formats.tensorflow.reader.operands import channel_axis
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, as_complex
from nnferry.frontend.composites.tensorflow import indexing
from nnferry.ir import BOOL, Builder, OpName, Value, dims, require
from nnferry.ir.types import same_size
from nnferry.ops.movement import along_axis

_BINARY: dict[str, OpName] = {
    "Atan2": "atan2", "BitwiseAnd": "bit_and", "BitwiseOr": "bit_or", "BitwiseXor": "bit_xor",
    "FloorDiv": "floor_div", "FloorMod": "mod", "Greater": "greater", "GreaterEqual": "greater_equal", "Less": "less",
    "LessEqual": "less_equal", "LogicalAnd": "logical_and", "LogicalOr": "logical_or", "Maximum": "maximum",
    "Minimum": "minimum", "Mod": "fmod", "Pow": "pow", "TruncateMod": "fmod",
}  # fmt: skip


def _binary(op: OpName) -> Callable[[Builder, Value, Value], Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, y)[0]

    return read


def _comparison(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
        sizes = zip(reversed(x.shape), reversed(y.shape), strict=False)
        if not incompatible_shape_error and any(dims.broadcast(*pair) is None for pair in sizes):
            return b.value(op == "not_equal", BOOL)
        return b.apply(op, x, y)[0]

    return read


def _shift(op: OpName) -> Callable[[Builder, Value, Value], Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, b.minimum(b.maximum(y, 0), 8 * x.dtype.itemsize - 1))[0]

    return read


def _zero_where(op: Callable[[Builder, Value, Value], Value], operand: int) -> Callable[[Builder, Value, Value], Value]:
    """The result is 0 wherever the operand in this position is."""

    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.where(b.equal((x, y)[operand], 0), 0, op(b, x, y))

    return read


for _name, _op in _BINARY.items():
    reads(_name)(_binary(_op))
reads("Add", "AddV2", linear=True)(_binary("add"))
reads("Sub", linear=True)(_binary("sub"))
reads("Equal")(_comparison("equal"))
reads("NotEqual")(_comparison("not_equal"))
reads("LeftShift")(_shift("shift_left"))
reads("RightShift")(_shift("shift_right"))
reads("DivNoNan")(_zero_where(_binary("div"), 1))
reads("MulNoNan")(_zero_where(_binary("mul"), 1))
reads("Xdivy")(_zero_where(_binary("div"), 0))
reads("Xlogy")(_zero_where(lambda b, x, y: b.mul(x, b.log(y)), 0))
reads("Xlog1py")(_zero_where(lambda b, x, y: b.mul(x, b.log1p(y)), 0))


@reads("AddN", "AccumulateNV2", ignores="shape", linear=True)
def add_n(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@reads("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return b.square(b.sub(x, y))


@reads("TruncateDiv")
def truncate_div(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    return b.mul(b.sign(quotient), b.floor(b.abs(quotient))) if x.is_float else quotient


@reads("ApproximateEqual")
def approximate_equal(b: Builder, x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return b.less(b.abs(b.sub(x, y)), tolerance if x.is_float else int(tolerance))


@reads("Select", linear=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return indexing.select(b, condition, x, y)


@reads("SelectV2", linear=True)
def select_v2(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)


@reads("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    require(x.rank >= 2 and bias.rank == 1, f"cannot add the bias {bias.type} to {x.type}")
    axis = channel_axis(data_format, x.rank)
    same_size(x.shape[axis], bias.shape[0], "the channels of the data and of the bias")
    return b.add(x, along_axis(b, bias, axis, x.rank))


@reads("Mul")
def multiply(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.mul(x, y)
    return complex_numbers.multiply(b, as_complex(b, x), as_complex(b, y))


@reads("Div", "RealDiv")
def divide(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.div(x, y)
    y = as_complex(b, y)
    power = complex_numbers.squared_magnitude(b, y)
    return multiply(b, x, Complex(b.div(y.real, power), b.div(b.neg(y.imag), power)))
