"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.indexing import nonzero_columns
from nnferry.formats.torch.reader.ops.unary import truncate
from nnferry.formats.torch.reader.overloads import Scalar, Size, Sizes, Term
from nnferry.formats.torch.reader.promotion import (
    as_type,
    countable,
    floats,
    promote,
    scaled,
)
from nnferry.formats.torch.reader.table import add_sizes, aten
from nnferry.formats.torch.reader.values import number
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, from_parts
from nnferry.ir import BOOL, FLOAT64, Builder, OpName, Value, dims, require


def combine(b: Builder, op: OpName, x: Term, other: Term, alpha: Scalar = 1) -> Value:
    """Apply the op to x and alpha * other, in their promoted type."""
    left, right = promote(b, x, other)
    result = b.apply(op, countable(b, left), scaled(b, countable(b, right), alpha))[0]
    return b.cast(result, dtype=left.dtype)


@aten("add")
def add(b: Builder, x: Term, other: Term, alpha: Scalar = 1) -> Value:
    return combine(b, "add", x, other, alpha)


@aten("_add_relu")
def add_relu(b: Builder, x: Value, other: Term, alpha: Scalar = 1) -> Value:
    return b.relu(add(b, x, other, alpha))


@aten("sub", "subtract")
def sub(b: Builder, x: Term, other: Term, alpha: Scalar = 1) -> Value:
    return combine(b, "sub", x, other, alpha)


@aten("rsub")
def rsub(b: Builder, x: Value, other: Term, alpha: Scalar = 1) -> Value:
    return combine(b, "sub", other, x, alpha)


@aten("div", "divide", "true_divide")
def div(b: Builder, x: Term, other: Term, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return b.div(*floats(b, x, other))
    require(rounding_mode in ("floor", "trunc"), f"unknown rounding mode {rounding_mode!r}")
    if rounding_mode == "floor":
        return combine(b, "floor_div", x, other)
    return truncate(b, combine(b, "div", x, other))


@aten("pow")
def power(b: Builder, x: Term, exponent: Term) -> Value:
    base, wanted = promote(b, x, exponent)
    known = wanted.scalar() if wanted.rank == 0 else None
    if known == 1 and base.dtype != BOOL:
        return base
    if known in (2, 3) and base.dtype != BOOL:
        square = b.square(base)
        return square if known == 2 else b.mul(square, base)
    roots: dict[float | None, OpName] = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
    return b.apply(roots[known], base)[0] if known in roots and base.is_float else combine(b, "pow", base, wanted)


@aten("float_power")
def float_power(b: Builder, x: Term, exponent: Term) -> Value:
    return power(b, as_type(b, x, FLOAT64), as_type(b, exponent, FLOAT64))


def _binary(op: OpName, *names: str) -> None:
    @aten(*names)
    def binary(b: Builder, x: Term, other: Term) -> Value:
        return combine(b, op, x, other)


def _comparison(op: OpName, *names: str) -> None:
    @aten(*names)
    def compare(b: Builder, x: Term, other: Term) -> Value:
        return b.apply(op, *(countable(b, value) for value in promote(b, x, other)))[0]


def _logic(word: str, on_bools: OpName, on_bits: OpName) -> None:
    @aten(f"logical_{word}")
    def logical(b: Builder, x: Value, other: Value) -> Value:
        return b.apply(on_bools, b.cast(x, dtype=BOOL), b.cast(other, dtype=BOOL))[0]

    @aten(f"bitwise_{word}", f"__{word}__")
    def bitwise(b: Builder, x: Term, other: Term) -> Value:
        left, right = promote(b, x, other)
        return b.apply(on_bools if left.dtype == BOOL else on_bits, left, right)[0]


_binary("mul", "mul", "multiply")
_binary("floor_div", "floor_divide")
_binary("mod", "remainder")
_binary("fmod", "fmod")
_binary("maximum", "maximum")
_binary("minimum", "minimum")
_binary("shift_left", "bitwise_left_shift", "__lshift__")
_binary("shift_right", "bitwise_right_shift", "__rshift__")
_comparison("equal", "eq")
_comparison("not_equal", "not_equal", "ne")
_comparison("less", "less", "lt")
_comparison("less_equal", "less_equal", "le")
_comparison("greater", "greater", "gt")
_comparison("greater_equal", "greater_equal", "ge")
_logic("and", "logical_and", "bit_and")
_logic("or", "logical_or", "bit_or")
_logic("xor", "logical_xor", "bit_xor")


def _ignoring_nan(b: Builder, op: OpName, x: Value, other: Value) -> Value:
    x, other = promote(b, x, other)
    result = combine(b, op, x, other)
    return b.where(b.is_nan(x), other, b.where(b.is_nan(other), x, result)) if x.is_float else result


@aten("fmax")
def fmax(b: Builder, x: Value, other: Value) -> Value:
    return _ignoring_nan(b, "maximum", x, other)


@aten("fmin")
def fmin(b: Builder, x: Value, other: Value) -> Value:
    return _ignoring_nan(b, "minimum", x, other)


@aten("where")
def where(b: Builder, condition: Value, x: Term, other: Term) -> Value:
    return b.where(b.cast(condition, dtype=BOOL), *promote(b, x, other))


@aten("where")
def where_true(b: Builder, x: Value) -> list[Value]:
    return nonzero_columns(b, x)


@aten("masked_fill", memory="dense")
def masked_fill(b: Builder, x: Value, mask: Value, value: Term) -> Value:
    return b.where(b.cast(mask, dtype=BOOL), as_type(b, value, x.dtype), x)


@aten("atan2", "arctan2")
def atan2(b: Builder, x: Value, other: Value) -> Value:
    return b.atan2(*floats(b, x, other))


@aten("hypot")
def hypot(b: Builder, x: Value, other: Value) -> Value:
    return b.sqrt(b.add(*map(b.square, floats(b, x, other))))


@aten("logaddexp")
def logaddexp(b: Builder, x: Value, other: Value) -> Value:
    x, other = floats(b, x, other)
    gap = b.where(b.equal(x, other), 0, b.abs(b.sub(x, other)))  # equal infinities differ by NaN
    return b.add(b.maximum(x, other), b.log1p(b.exp(b.neg(gap))))


@aten("xlogy")
def xlogy(b: Builder, x: Term, other: Term) -> Value:
    x, other = floats(b, x, other)
    return b.where(b.logical_and(b.equal(x, 0), b.logical_not(b.is_nan(other))), 0, b.mul(x, b.log(other)))


@aten("copysign")
def copysign(b: Builder, x: Value, other: Term) -> Value:
    x, other = floats(b, x, other)
    return b.where(b.less(b.add(other, b.div(1, other)), 0), b.neg(b.abs(x)), b.abs(x))  # 1 / -0 is negative


@aten("heaviside")
def heaviside(b: Builder, x: Value, at_zero: Value) -> Value:
    return b.where(b.equal(x, 0), at_zero, b.cast(b.greater(x, 0), dtype=x.dtype))


@aten("lerp")
def lerp(b: Builder, x: Value, end: Value, weight: Term) -> Value:
    x, end, weight = floats(b, x, end, weight)
    return b.add(x, b.mul(weight, b.sub(end, x)))


@aten("addcmul")
def addcmul(b: Builder, x: Value, first: Value, second: Value, value: Scalar = 1) -> Value:
    return add(b, x, combine(b, "mul", first, second), value)


@aten("addcdiv")
def addcdiv(b: Builder, x: Value, first: Value, second: Value, value: Scalar = 1) -> Value:
    return add(b, x, div(b, first, second), value)


@aten("isclose")
def isclose(
    b: Builder, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    x, other = floats(b, x, other)
    gap = b.abs(b.sub(x, other))
    near = b.logical_and(b.less_equal(gap, b.add(b.mul(b.abs(other), rtol), atol)), b.less(gap, math.inf))
    near = b.logical_or(near, b.equal(x, other))
    return b.logical_or(near, b.logical_and(b.is_nan(x), b.is_nan(other))) if equal_nan else near


@aten("allclose")
def allclose(
    b: Builder, x: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    near = isclose(b, x, other, rtol, atol, equal_nan)
    return number(b.reshape(b.reduce_all(near, axes=range(near.rank)), []))


@aten("equal")
def all_equal(b: Builder, x: Value, other: Value) -> Any:
    if x.rank != other.rank or any(map(dims.surely_different, x.shape, other.shape)):
        return False
    if x.shape != other.shape:
        raise UnsupportedError("whether the shapes are equal is known only at run time; pin the sizes with --input")
    same = b.equal(*(countable(b, value) for value in promote(b, x, other)))
    return number(b.reshape(b.reduce_all(same, axes=range(same.rank)), []))


@aten("isin")
def isin(b: Builder, x: Term, among: Term, *, assume_unique: bool = False, invert: bool = False) -> Value:
    x, among = promote(b, x, among)
    found = b.squeeze(b.reduce_any(b.equal(b.unsqueeze(x, axes=[-1]), b.flatten(among)), axes=[-1]), axes=[-1])
    return b.logical_not(found) if invert else found


@aten("sym_ite")
def choose_number(b: Builder, condition: Scalar, x: Scalar, other: Scalar) -> Any:
    return number(b.where(as_type(b, condition, BOOL), *promote(b, x, other)))


@aten("sym_sum")
def sum_of_sizes(b: Builder, sizes: Sizes) -> Any:
    total: Size = 0
    for size in sizes:
        total = add_sizes(b, total, size)
    return number(total) if isinstance(total, Value) else total


@aten("sym_pos")
def positive_number(b: Builder, x: Scalar) -> Scalar:
    return x


@aten("pow")
def complex_power(b: Builder, x: Complex, exponent: int) -> Complex:
    if not 0 < exponent <= 16:
        raise UnsupportedError("a complex tensor can be raised only to a small positive integer")
    return functools.reduce(functools.partial(_complex_product, b), [x] * exponent)


def _complex_like(b: Builder, x: Complex | Term, like: Complex) -> Complex:
    if isinstance(x, Complex):
        return Complex(b.cast(x.real, dtype=like.real.dtype), b.cast(x.imag, dtype=like.real.dtype))
    return Complex(as_type(b, x, like.real.dtype), as_type(b, 0, like.real.dtype))


def _complex_product(b: Builder, x: Complex, y: Complex) -> Complex:
    if y.imag.scalar() == 0:
        return Complex(b.mul(x.real, y.real), b.mul(x.imag, y.real))
    return complex_numbers.multiply(b, x, y)


def _complex_quotient(b: Builder, x: Complex, y: Complex) -> Complex:
    if y.imag.scalar() == 0:
        return Complex(b.div(x.real, y.real), b.div(x.imag, y.real))
    product = _complex_product(b, x, complex_numbers.conjugate(b, y))
    size = complex_numbers.squared_magnitude(b, y)
    return Complex(b.div(product.real, size), b.div(product.imag, size))


def _complex_arithmetic(name: str, formula: Callable[[Builder, Complex, Complex], Complex]) -> None:
    @aten(name)
    def left(b: Builder, x: Complex, other: Complex | Term) -> Complex:
        return formula(b, x, _complex_like(b, other, x))

    @aten(name)
    def right(b: Builder, x: Term, other: Complex) -> Complex:
        return formula(b, _complex_like(b, x, other), other)


_complex_arithmetic("add", lambda b, x, y: from_parts(b, b.add(x.real, y.real), b.add(x.imag, y.imag)))
_complex_arithmetic("sub", lambda b, x, y: from_parts(b, b.sub(x.real, y.real), b.sub(x.imag, y.imag)))
_complex_arithmetic("mul", _complex_product)
_complex_arithmetic("div", _complex_quotient)
