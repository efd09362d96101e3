"""Operators that make a tensor from little or nothing: constants, ranges and identity matrices."""

from __future__ import annotations

from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Scalar, Size, Sizes, Term
from nnferry.formats.torch.reader.promotion import as_type, filled, result_type
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import SCALARS, leaves
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.ir import FLOAT32, FLOAT64, INT64, Builder, DType, Value
from nnferry.ops.movement import stack


def _constant_family(name: str, value: int) -> None:
    @aten(name, memory="dense")
    def make(b: Builder, size: Sizes, *, dtype: DType | None = None) -> Value:
        return filled(b, size, value, dtype or FLOAT32)

    @aten(f"{name}_like")
    def like(b: Builder, x: Value, *, dtype: DType | None = None) -> Value:
        return filled(b, x.shape, value, dtype or x.dtype)

    @aten(f"new_{name}", memory="dense")
    def new(b: Builder, x: Value, size: Sizes, *, dtype: DType | None = None) -> Value:
        return filled(b, size, value, dtype or x.dtype)


_constant_family("zeros", 0)
_constant_family("ones", 1)
_constant_family("empty", 0)


@aten("empty_strided", "empty_permuted")
def empty_strided(b: Builder, size: Sizes, stride: Sizes, *, dtype: DType | None = None) -> Value:
    return filled(b, size, 0, dtype or FLOAT32)


@aten("full", memory="dense")
def full(b: Builder, size: Sizes, fill_value: Scalar, *, dtype: DType | None = None) -> Value:
    return filled(b, size, fill_value, dtype)


@aten("full_like", "fill")
def full_like(b: Builder, x: Value, fill_value: Term, *, dtype: DType | None = None) -> Value:
    return filled(b, x.shape, fill_value, dtype or x.dtype)


@aten("new_full", memory="dense")
def new_full(b: Builder, x: Value, size: Sizes, fill_value: Scalar, *, dtype: DType | None = None) -> Value:
    return filled(b, size, fill_value, dtype or x.dtype)


@aten("zero")
def zero(b: Builder, x: Value) -> Value:
    return full_like(b, x, 0)


@aten("scalar_tensor")
def scalar_tensor(b: Builder, value: Scalar, *, dtype: DType | None = None) -> Value:
    return as_type(b, value, dtype or FLOAT32)


@aten("as_tensor", memory="same")
def as_tensor(b: Builder, data: Value, *, dtype: DType | None = None) -> Value:
    return as_type(b, data, dtype)


@aten("tensor", "as_tensor")
def tensor(b: Builder, data: Any, *, dtype: DType | None = None) -> Value:
    items = list(leaves(data))
    if not all(isinstance(item, SCALARS) for item in items):
        raise UnsupportedError("it takes numbers, or lists of them")
    dtype = dtype or (result_type(*items) if items else FLOAT32)
    if isinstance(data, list):
        return stack(b, [tensor(b, row, dtype=dtype) for row in data], 0) if data else filled(b, [0], 0, dtype)
    return as_type(b, data, dtype)


@aten("arange")
def arange(
    b: Builder, start: Scalar, end: Scalar | None = None, step: Scalar = 1, *, dtype: DType | None = None
) -> Value:
    bounds = (0, start, step) if end is None else (start, end, step)
    own = result_type(*bounds)
    if own.kind == "f" and all(isinstance(bound, int | float) for bound in bounds):
        own = FLOAT64  # as PyTorch counts the elements
    result = b.range(*(as_type(b, bound, own if own.kind == "f" else INT64) for bound in bounds))
    return b.cast(result, dtype=dtype or result_type(*bounds))


@aten("linspace")
def linspace(b: Builder, start: Term, end: Term, steps: Size, *, dtype: DType | None = None) -> Value:
    known = all(isinstance(item, int | float) for item in (start, end, steps))
    wide = FLOAT64 if known else FLOAT32
    if dtype is not None and dtype.kind != "f":
        start = as_type(b, start, dtype)
        end = as_type(b, end, dtype)
    first = as_type(b, start, wide)
    last = as_type(b, end, wide)
    count = b.value(steps, INT64)
    step = b.div(b.sub(last, first), b.cast(b.maximum(b.sub(count, 1), 1), dtype=wide))
    return b.cast(b.add(first, b.mul(b.cast(b.range(0, count, 1), dtype=wide), step)), dtype=dtype or FLOAT32)


@aten("logspace")
def logspace(
    b: Builder, start: Term, end: Term, steps: Size, base: float = 10.0, *, dtype: DType | None = None
) -> Value:
    known = all(isinstance(item, int | float) for item in (start, end, steps))
    exponents = linspace(b, start, end, steps, dtype=FLOAT64 if known else FLOAT32)
    return b.cast(b.pow(as_type(b, base, exponents.dtype), exponents), dtype=dtype or FLOAT32)


@aten("eye")
def eye(b: Builder, n: Size, m: Size | None = None, *, dtype: DType | None = None) -> Value:
    return b.cast(b.equal(diagonal_numbers(b, n, n if m is None else m), 0), dtype=dtype or FLOAT32)
