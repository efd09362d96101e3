"""Changes of element type."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.elements import BFLOAT16, CODES, NarrowType, element_type, plain_type
from nnferry.formats.onnx.reader.table import reads
from nnferry.formats.onnx.reader.values import Narrow, Tensor, stored_value, type_of
from nnferry.formats.onnx.reader.widening import unit_params
from nnferry.ir import FLOAT16, FLOAT32, INT8, INT32, UINT8, Builder, DType, Value, constant, require

_WEIGHT_ELEMENTS = 1024  # smaller constants are widened, so that they still fold


@reads("Cast", since=6)
def cast(b: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`round_mode` concerns only float8e8m0 results, which are refused."""
    return convert(b, x, element_type(to), bool(saturate))


@reads("Cast")
def cast_by_name(b: Builder, x: Tensor, *, to: str) -> Tensor:
    return convert(b, x, element_type(CODES.get(to, 0)))


@reads("CastLike")
def cast_like(b: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(b, x, type_of(like), bool(saturate))


def convert(b: Builder, tensor: Tensor, to: DType | NarrowType, saturate: bool = True) -> Tensor:
    x = stored_value(tensor)
    if not isinstance(to, NarrowType):
        if x.weights is not None and to == FLOAT32 and x.weights.size >= _WEIGHT_ELEMENTS:
            if x.dtype == FLOAT16:
                return b.dequantize(x)
            if x.dtype in (INT8, UINT8) and x.rank > 1:
                own = type_of(tensor)
                return b.dequantize(x, params=unit_params(x.dtype, own.bits if isinstance(own, NarrowType) else None))
        return b.cast(_before_integer_cast(x) if to == FLOAT32 else x, dtype=to)
    if type_of(tensor) is to:
        return tensor
    if to.is_float:
        return Narrow(_rounded(b, b.cast(x, dtype=FLOAT32), to, saturate and to is not BFLOAT16), to)
    lowest = int(to.values.min())
    wrapped = b.add(b.mod(b.sub(b.cast(x, dtype=INT32), lowest), 1 << to.bits), lowest)
    return Narrow(b.cast(wrapped, dtype=to.storage_type), to)


def _before_integer_cast(x: Value) -> Value:
    """Skip a round trip through int32: quantised arithmetic gives floats that are already whole numbers."""
    node = x.made_by("cast")
    if node is None or node.input(0).dtype != FLOAT32 or x.dtype.kind not in "iu":
        return x
    whole = node.input(0)
    return whole if x.dtype == INT32 and whole.made_by("round") else x


def _rounded(b: Builder, x: Value, to: NarrowType, saturate: bool) -> Value:
    """The nearest number of a narrow float type, halves to even."""
    if not to.mantissa:
        raise UnsupportedError(f"casting to {to.name} is not supported")
    if saturate or not to.nan:
        x = b.where(b.is_nan(x), x, b.clip(x, low=-to.largest, high=to.largest))  # some runtimes clip NaN too
    # A logarithm that is off by one rounding is harmless: beside a power of two, either spacing rounds to it.
    lowest = max(1 - to.bias, to.mantissa - 126)
    highest = math.floor(math.log2(to.largest))
    size = b.clip(b.where(b.is_nan(x), 0, b.abs(x)), low=2.0**lowest, high=2.0**highest)
    binade = b.clip(b.sub(b.floor(b.div(b.log(size), math.log(2))), lowest), low=0.0, high=float(highest - lowest))
    spacings = np.ldexp(1.0, np.arange(lowest, highest + 1) - to.mantissa).astype(FLOAT32)
    spacing = b.gather(spacings, b.cast(binade, dtype=INT32), axis=0)
    nearest = b.mul(b.round(b.div(x, spacing)), spacing)
    if saturate or not to.nan or to is BFLOAT16:
        return nearest
    overflows = b.greater(b.abs(nearest), to.largest)
    return b.where(overflows, b.mul(x, math.inf) if to.nan == "ieee" else math.nan, nearest)


@reads("BitCast")
def bit_cast(b: Builder, x: Value, *, to: int) -> Value:
    dtype = plain_type(to)
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype.name} and {dtype.name} differ in width")
    if x.is_constant and dtype.kind != "b":
        return constant(x.array().view(dtype))
    if x.is_float != (dtype.kind == "f"):
        raise UnsupportedError("no target can take the bits of a float for an integer, or the reverse")
    return b.cast(x, dtype=dtype)
