"""ONNX's element types, including the narrow ones that NumPy lacks."""

from __future__ import annotations

import functools

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.ir import FLOAT32, INT8, UINT8, Array, DType
from nnferry.support.record import Record

CODES = SCHEMA.enum("DataType")
_NAMES = {code: name for name, code in CODES.items()}


class NarrowType(Record):
    """An element type that is carried in a wider one: float32, int8 or uint8."""

    name: str
    storage_type: DType
    bits: int
    mantissa: int = 0
    bias: int = 0
    nan: str = ""  # which codes are not numbers: "ieee" (with infinities), "ones", "negative_zero" or none

    @property
    def is_float(self) -> bool:
        return self.storage_type == FLOAT32

    @functools.cached_property
    def values(self) -> Array:
        """The number that each bit pattern stands for."""
        codes = np.arange(1 << self.bits)
        half = len(codes) // 2
        if not self.is_float:
            return np.where((codes >= half) & (self.storage_type == INT8), codes - 2 * half, codes).astype(
                self.storage_type
            )
        if not self.mantissa:
            return np.append(np.ldexp(1.0, codes[:-1] - self.bias), np.nan).astype(FLOAT32)
        exponent, fraction = np.divmod(codes[:half], 1 << self.mantissa)
        significand = fraction + np.where(exponent > 0, 1 << self.mantissa, 0)  # subnormals have no leading 1
        sizes = np.ldexp(significand.astype(float), np.maximum(exponent, 1) - self.bias - self.mantissa)
        if self.nan == "ieee":
            sizes[exponent == exponent[-1]] = np.nan
            sizes[-(1 << self.mantissa)] = np.inf
        elif self.nan == "ones":
            sizes[-1] = np.nan
        values = np.concatenate([sizes, -sizes]).astype(FLOAT32)
        if self.nan == "negative_zero":
            values[half] = np.nan
        return values

    @property
    def largest(self) -> float:
        return float(self.values[np.isfinite(self.values)].max())


BFLOAT16 = NarrowType("bfloat16", FLOAT32, 16, 7, 127, "ieee")
_NARROW = [
    BFLOAT16,
    NarrowType("float8e4m3fn", FLOAT32, 8, 3, 7, "ones"),
    NarrowType("float8e4m3fnuz", FLOAT32, 8, 3, 8, "negative_zero"),
    NarrowType("float8e5m2", FLOAT32, 8, 2, 15, "ieee"),
    NarrowType("float8e5m2fnuz", FLOAT32, 8, 2, 16, "negative_zero"),
    NarrowType("float8e8m0", FLOAT32, 8, 0, 127, "ones"),
    NarrowType("float6e2m3", FLOAT32, 6, 3, 1),
    NarrowType("float6e3m2", FLOAT32, 6, 2, 3),
    NarrowType("float4e2m1", FLOAT32, 4, 1, 1),
    NarrowType("int4", INT8, 4),
    NarrowType("uint4", UINT8, 4),
    NarrowType("int2", INT8, 2),
    NarrowType("uint2", UINT8, 2),
]
_PLAIN = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "double")
_TYPES: dict[int, DType | NarrowType] = {
    CODES["FLOAT"]: FLOAT32,
    **{CODES[name.upper()]: np.dtype(name) for name in _PLAIN},
    **{CODES[narrow.name.upper()]: narrow for narrow in _NARROW},
}


def element_type(code: int) -> DType | NarrowType:
    if code in _TYPES:
        return _TYPES[code]
    if code and code in _NAMES:
        raise UnsupportedError(f"{_NAMES[code].lower()} tensors are not supported")
    raise InvalidModelError(f"{code} is not an element type")


def plain_type(code: int) -> DType:
    """The type of a tensor that exists at run time."""
    found = element_type(code)
    if isinstance(found, NarrowType):
        raise UnsupportedError(f"{found.name} is supported only in constants and between casts")
    return found
