"""Element-wise operators, casts and quantisation."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.quantization import real
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.formats.tflite.reader.values import SourceValue
from nnferry.frontend.composites.complex_numbers import Complex, as_complex, real_part
from nnferry.frontend.composites.quantization import nudged_zero, round_trip
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.ir import FLOAT16, FLOAT32, INT32, Array, Builder, Value, require

_UNARY = "ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT NEG ROUND RSQRT SIGN SIN SQRT SQUARE"
_BINARY = """ADD SUB MUL DIV FLOOR_DIV POW ATAN2 EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND
    LOGICAL_OR MAXIMUM MINIMUM"""
_STABLEHLO = {"ADD": "add", "MULTIPLY": "mul", "MAXIMUM": "maximum", "MINIMUM": "minimum"}


def _unary(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


def _binary(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, y)[0]

    return read


for _name in _UNARY.split():
    reads(_name)(_unary(_name.lower()))
for _name in _BINARY.split():
    reads(_name)(_binary(_name.lower()))
for _name, _op in _STABLEHLO.items():
    reads(f"STABLEHLO_{_name}")(_binary(_op))
reads("FLOOR_MOD")(_binary("mod"))
reads("BITWISE_XOR", numbers="raw")(_binary("bit_xor"))
reads("Erf", "FlexErf", custom=True)(_unary("erf"))


@reads("RIGHT_SHIFT", numbers="raw")
def right_shift(b: Builder, x: Value, places: Value) -> Value:
    require(places.dtype.kind in "iu", f"it cannot shift by {places.type}")
    return b.shift_right(x, b.minimum(b.maximum(places, 0), 8 * x.dtype.itemsize - 1))


@reads("SQUARED_DIFFERENCE")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return b.square(b.sub(x, y))


@reads("ADD_N")
def add_n(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@reads("SELECT")
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return forms.select(b, condition, x, y)


@reads("SELECT_V2")
def select_v2(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)


@reads("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Array | None) -> Value:
    limits = np.zeros(0, FLOAT32) if boundaries is None else boundaries
    passed = b.greater_equal(b.unsqueeze(x if x.is_float else b.cast(x, dtype=FLOAT32), axes=[-1]), limits.tolist())
    return b.squeeze(b.reduce_sum(b.cast(passed, dtype=INT32), axes=[-1]), axes=[-1])


@reads("CAST", ignores="in_data_type out_data_type", numbers="raw")
def cast(b: Builder, x: Value | Complex, *, ctx: NodeContext) -> SourceValue:
    if ctx.output().kind == "COMPLEX64":
        return x if isinstance(x, Complex) else as_complex(b, b.cast(x, dtype=FLOAT32))
    x = real_part(x)
    if x.is_constant and (x.dtype, ctx.dtype()) == (FLOAT16, FLOAT32):
        return b.dequantize(x)
    return b.cast(x, dtype=ctx.dtype())


@reads("BITCAST", numbers="raw")
def bitcast(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    dtype = ctx.dtype()
    if dtype != x.dtype and (dtype.itemsize != x.dtype.itemsize or not {dtype.kind, x.dtype.kind} <= {"i", "u"}):
        raise UnsupportedError(f"reading the bits of {x.dtype} as {dtype}")
    return b.cast(x, dtype=dtype)


@reads("QUANTIZE", "DEQUANTIZE", numbers="raw")
def requantize(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    """The real numbers, which are then quantised if the result has a scale, as any operator's are."""
    x = real(b, x, ctx.input(0))
    require(x.is_float, f"its input is {x.type}, with no scale")
    if x.dtype != FLOAT16:
        return x
    return b.dequantize(x) if x.is_constant else b.cast(x, dtype=FLOAT32)


@reads("DENSIFY", numbers="raw")
def densify(b: Builder, x: Value) -> Value:
    """Sparse constants are made dense as they are read."""
    return x


@reads("FAKE_QUANT")
def fake_quant(b: Builder, x: Value, *, min: float, max: float, num_bits: int) -> Value:
    """The range is nudged so that zero falls on a level."""
    require(2 <= num_bits <= 16, f"it cannot quantise to {num_bits} bits")
    last = 2**num_bits - 1
    require(1e-30 < max - min < 1e38, f"it cannot quantise from {min} to {max}")
    scale = np.asarray((np.float32(max) - np.float32(min)) / np.float32(last))
    zero = nudged_zero(np.asarray(min, FLOAT32), scale, 0, last)
    return round_trip(b, x, scale, zero - 2 ** (num_bits - 1), num_bits)
