"""Broadcasting ops of two operands: arithmetic, comparison, logic and bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from nnferry.ir import BOOL, INT32, Array, Builder, Dim, Value, dims
from nnferry.ops.elementwise import ANY, BOOLS, FLOATS, INTEGERS, NUMBERS, binary


def _divide(x: Array, y: Array) -> Array:
    return np.asarray(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(y)))


def _when_natural(rule: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    """Truncating and flooring agree on operands that cannot be negative."""
    return lambda x, y: rule(x, y) if y != 0 and dims.surely_le(0, x) and dims.surely_le(0, y) else None


def _truncated_quotient(x: Dim, y: Dim) -> Dim | None:
    if isinstance(y, int) and y > 0:
        return dims.maximum(x, 0) // y - dims.maximum(-x, 0) // y
    return _when_natural(operator.floordiv)(x, y)


def _decided(yes: bool, no: bool) -> bool | None:
    if yes:
        return True
    return False if no else None


def _sizes_le(x: Dim, y: Dim) -> bool | None:
    return _decided(dims.surely_le(x, y), dims.surely_le(y + 1, x))


add = binary("add", NUMBERS, np.add, symbolic=operator.add)
sub = binary("sub", NUMBERS, np.subtract, symbolic=operator.sub)
mul = binary("mul", NUMBERS, np.multiply, symbolic=operator.mul)
div = binary("div", NUMBERS, _divide, symbolic=_truncated_quotient)  # integers truncate
floor_div = binary("floor_div", NUMBERS, np.floor_divide, symbolic=lambda x, y: None if y == 0 else x // y)
mod = binary("mod", NUMBERS, np.mod, symbolic=lambda x, y: None if y == 0 else x % y)  # the divisor's sign
fmod = binary("fmod", NUMBERS, np.fmod, symbolic=_when_natural(operator.mod))  # the dividend's sign
power = binary("pow", NUMBERS, _power)
maximum = binary("maximum", NUMBERS, np.maximum, symbolic=dims.maximum)
minimum = binary("minimum", NUMBERS, np.minimum, symbolic=dims.minimum)
atan2 = binary("atan2", FLOATS, np.arctan2)

equal = binary("equal", ANY, np.equal, BOOL, lambda x, y: _decided(x == y, dims.surely_different(x, y)))
not_equal = binary("not_equal", ANY, np.not_equal, BOOL, lambda x, y: _decided(dims.surely_different(x, y), x == y))
less = binary("less", NUMBERS, np.less, BOOL, lambda x, y: _sizes_le(x + 1, y))
less_equal = binary("less_equal", NUMBERS, np.less_equal, BOOL, _sizes_le)
greater = binary("greater", NUMBERS, np.greater, BOOL, lambda x, y: _sizes_le(y + 1, x))
greater_equal = binary("greater_equal", NUMBERS, np.greater_equal, BOOL, lambda x, y: _sizes_le(y, x))

logical_and = binary("logical_and", BOOLS, np.logical_and)
logical_or = binary("logical_or", BOOLS, np.logical_or)
logical_xor = binary("logical_xor", BOOLS, np.logical_xor)
bit_and = binary("bit_and", INTEGERS, np.bitwise_and)
bit_or = binary("bit_or", INTEGERS, np.bitwise_or)
bit_xor = binary("bit_xor", INTEGERS, np.bitwise_xor)
shift_left = binary("shift_left", INTEGERS, np.left_shift)
shift_right = binary("shift_right", INTEGERS, np.right_shift)

maximum.expansion(lambda b, x, y: b.where(b.greater(y, x), y, x))
minimum.expansion(lambda b, x, y: b.where(b.greater(x, y), y, x))
not_equal.expansion(lambda b, x, y: b.logical_not(b.equal(x, y)))
less.expansion(lambda b, x, y: b.greater(y, x))
less_equal.expansion(lambda b, x, y: b.greater_equal(y, x))
greater_equal.expansion(lambda b, x, y: b.logical_or(b.greater(x, y), b.equal(x, y)))
logical_xor.expansion(lambda b, x, y: b.not_equal(b.cast(x, dtype=INT32), b.cast(y, dtype=INT32)))
logical_and.expansion(lambda b, x, y: b.greater(b.mul(b.cast(x, dtype=INT32), b.cast(y, dtype=INT32)), 0))
logical_or.expansion(lambda b, x, y: b.greater(b.add(b.cast(x, dtype=INT32), b.cast(y, dtype=INT32)), 0))
mod.expansion(lambda b, x, y: b.sub(x, b.mul(b.floor_div(x, y), y)))
bit_or.expansion(lambda b, x, y: b.add(b.bit_xor(x, y), b.bit_and(x, y)))
shift_left.expansion(lambda b, x, y: b.mul(x, _power_of_two(b, y)))


def _power_of_two(b: Builder, exponent: Value) -> Value:
    """With the wrap-around of the exponent's type, so 0 from its width on."""
    width = 8 * exponent.dtype.itemsize
    table = np.append(np.left_shift(1, np.arange(width, dtype=exponent.dtype)), exponent.dtype.type(0))
    position = b.where(b.less(exponent, 0), width, b.minimum(exponent, width))
    return b.gather(table, b.cast(position, dtype=INT32), axis=0)


@shift_right.expansion
def _(b: Builder, x: Value, y: Value) -> Value:
    divisor = _power_of_two(b, y)
    emptied = b.where(b.less(x, 0), b.value(-1, x.dtype), 0) if x.dtype.kind == "i" else 0
    return b.where(b.greater(divisor, 0), b.floor_div(x, b.maximum(divisor, 1)), emptied)


@bit_and.expansion
def _(b: Builder, x: Value, y: Value) -> Value:
    """x + y - (x ^ y) is twice x & y; halving the operands first avoids overflow."""
    halves = b.floor_div(x, 2), b.floor_div(y, 2)
    upper = b.sub(b.add(*halves), b.bit_xor(*halves))
    return b.add(upper, b.mul(b.mod(x, 2), b.mod(y, 2)))


@floor_div.expansion
def _(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    if x.dtype.kind != "i":
        return b.floor(quotient) if x.is_float else quotient
    inexact = b.not_equal(b.mul(quotient, y), x)
    rounded_up = b.logical_and(inexact, b.logical_xor(b.less(x, 0), b.less(y, 0)))
    return b.sub(quotient, b.cast(rounded_up, dtype=x.dtype))


@fmod.expansion
def _(b: Builder, x: Value, y: Value) -> Value:
    if not x.is_float:
        return b.sub(x, b.mul(b.div(x, y), y))
    size = b.mod(b.abs(x), b.abs(y))
    return b.where(b.less(x, 0), b.neg(size), size)


def mod_by_fmod(b: Builder, x: Value, y: Value) -> Value:
    """The other way round, for a runtime whose fmod is the exact one."""
    rest = b.fmod(x, y)
    return b.where(b.less(b.mul(b.sign(rest), b.sign(y)), 0), b.add(rest, y), rest)


@power.expansion
def _(b: Builder, x: Value, y: Value) -> Value | None:
    """Integers, by repeated squaring. Any exponent past these bits overflows unless the base is -1, 0 or 1."""
    if x.is_float:
        return None
    result = b.value(1, x.dtype)
    base = x
    rest = b.abs(y)
    for _bit in range(6):
        result = b.where(b.equal(b.mod(rest, 2), 1), b.mul(result, base), result)
        base = b.mul(base, base)
        rest = b.floor_div(rest, 2)
    result = b.where(b.logical_and(b.greater(rest, 0), b.equal(x, 0)), 0, result)
    return b.where(b.logical_and(b.less(y, 0), b.not_equal(b.abs(x), 1)), 0, result)


def signed_power(b: Builder, x: Value, y: Value, magnitude: Value) -> Value:
    """x to the power y, from a `magnitude` that is |x| to that power wherever y is not 0."""
    magnitude = magnitude if y.is_constant and y.array().all() else b.where(b.equal(y, 0), 1, magnitude)
    one = b.value(1, x.dtype)
    sign = b.where(b.equal(b.mod(y, 2), 1), b.neg(one), b.where(b.equal(b.floor(y), y), one, np.nan))
    return b.where(b.less(x, 0), b.mul(magnitude, sign), magnitude)


@atan2.expansion
def _(b: Builder, y: Value, x: Value) -> Value | None:
    if x.scalar() == 1:  # this is how atan expands
        return None
    at_origin = b.logical_and(b.equal(x, 0), b.equal(y, 0))
    angle = b.atan(b.div(y, b.where(at_origin, 1, b.where(b.equal(x, 0), 0, x))))
    half_turn = b.where(b.less(y, 0), b.value(-math.pi, x.dtype), math.pi)
    return b.where(b.less(x, 0), b.add(angle, half_turn), angle)
