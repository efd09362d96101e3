"""Operators that make new tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Scalar, Size, Sizes, Term
from nnferry.formats.torch.reader.promotion import as_type, filled, result_type
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import SCALARS, leaves
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.ir import FLOAT32, FLOAT64, INT32, INT64, Builder, DType, Value, constant, require
from nnferry.ops.movement import stack
from nnferry.ops.slicing import END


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
        start, end = as_type(b, start, dtype), as_type(b, end, dtype)
    first, last, count = as_type(b, start, wide), as_type(b, end, wide), b.value(steps, INT64)
    step = b.div(b.sub(last, first), b.cast(b.maximum(b.sub(count, 1), 1), dtype=wide))
    return b.cast(b.add(first, b.mul(b.cast(b.range(0, count, 1), dtype=wide), step)), dtype=dtype or FLOAT32)


@aten("eye")
def eye(b: Builder, n: Size, m: Size | None = None, *, dtype: DType | None = None) -> Value:
    return b.cast(b.equal(diagonal_numbers(b, n, n if m is None else m), 0), dtype=dtype or FLOAT32)


def _triangle(name: str, keeps: str) -> None:
    @aten(name, memory="dense")
    def triangle(b: Builder, x: Value, diagonal: Size = 0) -> Value:
        require(x.rank >= 2, f"{name} needs a matrix, not {x.type}")
        limit = max(-END, min(diagonal, END)) if isinstance(diagonal, int) else diagonal
        kept = b.apply(keeps, diagonal_numbers(b, *x.shape[-2:]), as_type(b, limit, INT32))[0]
        return b.where(kept, x, as_type(b, 0, x.dtype))


_triangle("tril", "less_equal")
_triangle("triu", "greater_equal")


@aten("one_hot")
def one_hot(b: Builder, x: Value, num_classes: Size = -1) -> Value:
    if num_classes == -1:
        num_classes = b.add(b.reshape(b.reduce_max(x, axes=range(x.rank)), []), 1)
    return b.cast(b.equal(b.unsqueeze(x, axes=[-1]), b.range(0, b.value(num_classes, INT64), 1)), dtype=INT64)


def _window(name: str, *coefficients: float) -> None:
    @aten(name)
    def window(b: Builder, length: int, periodic: bool = True, *, dtype: DType | None = None) -> Value:
        require(0 <= length < 1 << 24, f"a window cannot have {length} points")
        phase = np.arange(length) * 2 * np.pi / max(length - (not periodic), 1)
        shape = sum(weight * np.cos(order * phase) for order, weight in enumerate(coefficients))
        return constant(np.asarray(1.0 if length == 1 else shape, dtype or FLOAT32).reshape(length))


_window("hann_window", 0.5, -0.5)
_window("hamming_window", 0.54, -0.46)
_window("blackman_window", 0.42, -0.5, 0.08)


def _random(name: str, op: str) -> None:
    @aten(name, memory="dense")
    def draw(b: Builder, size: Sizes, *, dtype: DType | None = None) -> Value:
        return b.cast(b.apply(op, b.value(list(size), INT64))[0], dtype=dtype or FLOAT32)

    @aten(f"{name}_like")
    def like(b: Builder, x: Value, *, dtype: DType | None = None) -> Value:
        return draw(b, x.shape, dtype=dtype or x.dtype)


_random("rand", "random_uniform")
_random("randn", "random_normal")
