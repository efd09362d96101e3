"""Mathematical functions of one operand."""

from __future__ import annotations

import math
import operator

import numpy as np

from nnferry.ir import BOOL, Array, Builder, Value, dims
from nnferry.ops.elementwise import BOOLS, FLOATS, INTEGERS, NUMBERS, unary

exp = unary("exp", FLOATS, np.exp)
log = unary("log", FLOATS, np.log)
sqrt = unary("sqrt", FLOATS, np.sqrt)
sin = unary("sin", FLOATS, np.sin)
cos = unary("cos", FLOATS, np.cos)
tanh = unary("tanh", FLOATS, np.tanh)
floor = unary("floor", FLOATS, np.floor)
logical_not = unary("logical_not", BOOLS, np.logical_not)
neg = unary("neg", NUMBERS, np.negative, symbolic=operator.neg)
absolute = unary("abs", NUMBERS, np.abs, symbolic=lambda size: dims.maximum(size, -size))
sign = unary("sign", NUMBERS, np.sign)
square = unary("square", NUMBERS, np.square)
ceil = unary("ceil", FLOATS, np.ceil)
round_half_even = unary("round", FLOATS, np.rint)
rsqrt = unary("rsqrt", FLOATS, lambda x: 1 / np.sqrt(x))
reciprocal = unary("reciprocal", FLOATS, np.reciprocal)
log1p = unary("log1p", FLOATS, np.log1p)
expm1 = unary("expm1", FLOATS, np.expm1)
tan = unary("tan", FLOATS, np.tan)
asin = unary("asin", FLOATS, np.arcsin)
acos = unary("acos", FLOATS, np.arccos)
atan = unary("atan", FLOATS, np.arctan)
sinh = unary("sinh", FLOATS, np.sinh)
cosh = unary("cosh", FLOATS, np.cosh)
asinh = unary("asinh", FLOATS, np.arcsinh)
acosh = unary("acosh", FLOATS, np.arccosh)
atanh = unary("atanh", FLOATS, np.arctanh)
is_nan = unary("is_nan", FLOATS, np.isnan, BOOL)
is_inf = unary("is_inf", FLOATS, np.isinf, BOOL)
bit_not = unary("bit_not", INTEGERS, np.invert)


def error_function(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


erf = unary("erf", FLOATS, error_function)

logical_not.expansion(lambda b, x: b.equal(b.cast(x, dtype=np.dtype(np.int32)), 0))
neg.expansion(lambda b, x: b.mul(x, -1) if x.dtype.kind != "u" else b.sub(0, x))
absolute.expansion(lambda b, x: x if x.dtype.kind == "u" else b.maximum(x, b.neg(x)))
square.expansion(lambda b, x: b.mul(x, x))
ceil.expansion(lambda b, x: b.neg(b.floor(b.neg(x))))
rsqrt.expansion(lambda b, x: b.div(1, b.sqrt(x)))
reciprocal.expansion(lambda b, x: b.div(1, x))
tan.expansion(lambda b, x: b.div(b.sin(x), b.cos(x)))
asin.expansion(lambda b, x: b.atan2(x, _cathetus(b, x)))
acos.expansion(lambda b, x: b.atan2(_cathetus(b, x), x))
atan.expansion(lambda b, x: b.atan2(x, 1))
sinh.expansion(lambda b, x: b.mul(b.sub(b.expm1(x), b.expm1(b.neg(x))), 0.5))
cosh.expansion(lambda b, x: b.mul(b.add(b.exp(x), b.exp(b.neg(x))), 0.5))
acosh.expansion(lambda b, x: b.log(b.add(x, b.mul(b.sqrt(b.sub(x, 1)), b.sqrt(b.add(x, 1))))))
atanh.expansion(lambda b, x: b.mul(b.sub(b.log1p(x), b.log1p(b.neg(x))), 0.5))
is_nan.expansion(lambda b, x: b.logical_not(b.equal(x, x)))
is_inf.expansion(lambda b, x: b.equal(b.abs(x), math.inf))
bit_not.expansion(lambda b, x: b.sub(np.invert(np.zeros((), x.dtype)), x))


def _cathetus(b: Builder, x: Value) -> Value:
    return b.sqrt(b.mul(b.sub(1, x), b.add(1, x)))


@sign.expansion
def _(b: Builder, x: Value) -> Value:
    return b.where(b.greater(x, 0), 1, x if x.dtype.kind == "u" else b.where(b.less(x, 0), -1, x))


@round_half_even.expansion
def _(b: Builder, x: Value) -> Value:
    below = b.floor(x)
    fraction = b.sub(x, below)
    is_odd = b.not_equal(b.mul(b.floor(b.mul(below, 0.5)), 2), below)
    goes_up = b.logical_or(b.greater(fraction, 0.5), b.logical_and(b.equal(fraction, 0.5), is_odd))
    return b.add(below, b.cast(goes_up, dtype=x.dtype))


def _polynomial(b: Builder, x: Value, coefficients: list[float]) -> Value:
    """Horner's rule; the highest power comes first."""
    total = b.add(b.mul(x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        total = b.add(b.mul(total, x), coefficient)
    return total


def _series_near_zero(b: Builder, x: Value, far: Value, coefficients: list[float]) -> Value:
    """Near zero `far` cancels to noise, while a short series is exact to float32's precision."""
    return b.where(b.less(b.abs(x), 0.05), b.mul(x, _polynomial(b, x, coefficients)), far)


@log1p.expansion
def _(b: Builder, x: Value) -> Value:
    return _series_near_zero(b, x, b.log(b.add(x, 1)), [1 / 5, -1 / 4, 1 / 3, -1 / 2, 1])


@expm1.expansion
def _(b: Builder, x: Value) -> Value:
    return _series_near_zero(b, x, b.sub(b.exp(x), 1), [1 / 24, 1 / 6, 1 / 2, 1])


@asinh.expansion
def _(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    inverse = b.div(1, b.maximum(size, 1e-10))  # some kernels take the root of infinity for NaN
    beyond_one = b.div(size, b.add(inverse, b.sqrt(b.add(b.square(inverse), 1))))
    return b.mul(b.sign(x), b.log1p(b.add(size, beyond_one)))


@erf.expansion
def _(b: Builder, x: Value) -> Value:
    """Abramowitz and Stegun 7.1.26, whose error of 1.5e-7 is float32's own rounding."""
    t = b.div(1, b.add(b.mul(b.abs(x), 0.3275911), 1))
    series = b.mul(t, _polynomial(b, t, [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592]))
    magnitude = b.sub(1, b.mul(series, b.exp(b.neg(b.square(x)))))
    sign = x  # XNNPACK lacks SIGN, and half precision lacks a factor that would do in one step
    for _step in range(2):
        sign = b.clip(b.mul(sign, 2.0**15), low=-1.0, high=1.0)
    return b.mul(magnitude, sign)
