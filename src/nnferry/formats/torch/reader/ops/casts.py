"""A tensor's type, copies, and conversions between tensors, numbers and types."""

from __future__ import annotations

from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Scalar, Term
from nnferry.formats.torch.reader.promotion import Copy, as_type, assignable
from nnferry.formats.torch.reader.table import aten, static
from nnferry.formats.torch.reader.tensors import COMPLEX, QUANTIZED_TYPES, TYPE_NAMES, dtype_of
from nnferry.formats.torch.reader.values import Device, Quantized, number
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import BOOL, FLOAT32, FLOAT64, INT64, Builder, DType, Value

_LONGEST_LIST = 10_000


def _complex_code(x: Complex) -> int:
    complex64, complex128 = COMPLEX
    return complex128 if x.real.dtype == FLOAT64 else complex64


@aten("dtype")
def type_code(b: Builder, x: Value | Complex | Quantized) -> int:
    if isinstance(x, Quantized):
        return next(code for code, dtype in QUANTIZED_TYPES.items() if dtype == x.integers.dtype)
    if isinstance(x, Complex):
        return _complex_code(x)
    return TYPE_NAMES.index(x.dtype.name)


@aten("is_floating_point")
def is_floating_point(b: Builder, x: Value | Complex | Quantized) -> bool:
    return isinstance(x, Value) and x.is_float


@aten("is_complex")
def is_complex(b: Builder, x: Value | Complex) -> bool:
    return isinstance(x, Complex)


@aten("item", "_local_scalar_dense", "ScalarImplicit")
def item(b: Builder, x: Value) -> Any:
    return number(b.reshape(b.cast(x, dtype=x.dtype if x.dtype.kind in "fb" else INT64), []))


def _conversion(dtype: DType, *names: str) -> None:
    @aten(*names)
    def convert(b: Builder, x: Value) -> Any:
        return item(b, x if x.is_float and dtype.kind == "f" else b.cast(x, dtype=dtype))


_conversion(INT64, "Int", "IntImplicit")
_conversion(FLOAT32, "Float", "FloatImplicit")
_conversion(BOOL, "Bool", "is_nonzero")


@aten("tolist")
def tolist(b: Builder, x: Value) -> Any:
    if not x.rank:
        return item(b, x)
    if static(x.size, "the size of a tensor that becomes a list") > _LONGEST_LIST:
        raise UnsupportedError(f"a tensor of more than {_LONGEST_LIST} elements cannot become a list")
    return [tolist(b, b.gather(x, index, axis=0)) for index in range(static(x.shape[0], "a list's length"))]


@aten("NumToTensor")
def number_to_tensor(b: Builder, x: Scalar) -> Value:
    return as_type(b, x, FLOAT64 if isinstance(x, float) else None)


@aten("to", memory="same")
def complex_to_device(b: Builder, x: Complex, device: Device | None = None, *, dtype: int | None = None) -> Complex:
    if dtype not in (None, _complex_code(x)):
        raise UnsupportedError("changing a complex tensor's type is not supported")
    return x


@aten("to", memory="same")
def quantized_to_device(
    b: Builder, x: Quantized, device: Device | None = None, code: int | None = None, *, dtype: int | None = None
) -> Quantized:
    if {code, dtype} - {None, type_code(b, x)}:
        raise UnsupportedError("a quantised tensor changes its type only through dequantize")
    return x


@aten("to", memory="same")
def to_type(
    b: Builder,
    x: Value,
    dtype: DType | Value | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Value | Copy:
    result = as_type(b, x, dtype.dtype if isinstance(dtype, Value) else dtype)
    return Copy(result) if copy else result


@aten("to", memory="same")
def to_device(
    b: Builder,
    x: Value,
    device: Device | None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Value | Copy:
    return to_type(b, x, dtype, copy=copy)


def _old_cast(name: str, dtype: str) -> None:
    @aten(f"_cast_{name}", memory="same")
    def cast(b: Builder, x: Value, non_blocking: bool = False) -> Value:
        return b.cast(x, dtype=dtype_of(TYPE_NAMES.index(dtype)))


for _name, _dtype in zip(("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"), TYPE_NAMES, strict=False):
    _old_cast(_name, _dtype)


@aten("type_as", memory="same")
def type_as(b: Builder, x: Value, other: Value) -> Value:
    return b.cast(x, dtype=other.dtype)


@aten("cpu", "cuda", "positive", "resolve_neg", memory="same")
def unchanged(b: Builder, x: Value) -> Value:
    return x


@aten("requires_grad", memory="same")
def set_requires_grad(b: Builder, x: Value, requires_grad: bool = True) -> Value:
    return x


@aten("clone", "_to_copy", "lift_fresh_copy", "alias_copy", "detach_copy")
def clone(b: Builder, x: Value, *, dtype: DType | None = None) -> Value:
    return as_type(b, x, dtype)


@aten("prims::convert_element_type")
def convert_element_type(b: Builder, x: Value, dtype: DType) -> Value:
    return b.cast(x, dtype=dtype)


@aten("copy")
def copy(b: Builder, x: Value, source: Term, non_blocking: bool = False) -> Value:
    return assignable(b, as_type(b, source, x.dtype), x)
