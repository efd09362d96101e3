"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.formats.torch.reader.promotion import (
    countable,
    filled,
    floating,
)
from nnferry.formats.torch.reader.table import aten
from nnferry.frontend.composites.complex_numbers import Complex, exponential, magnitude
from nnferry.ir import BOOL, INT64, Builder, OpName, Value, require

Formula = Callable[[Builder, Value], Value]


@aten("abs")
def complex_abs(b: Builder, x: Complex) -> Value:
    return magnitude(b, x)


@aten("exp")
def complex_exp(b: Builder, x: Complex) -> Complex:
    return exponential(b, x)


def _on_floats(formula: Formula | OpName, *names: str) -> None:
    @aten(*names)
    def function(b: Builder, x: Value) -> Value:
        return b.apply(formula, floating(b, x))[0] if isinstance(formula, str) else formula(b, floating(b, x))


def _keeping_type(op: OpName, *names: str, floats_only: bool = False) -> None:
    @aten(op, *names)
    def function(b: Builder, x: Value) -> Value:
        return x if floats_only and not x.is_float else b.cast(b.apply(op, countable(b, x))[0], dtype=x.dtype)


def _test(name: str, formula: Formula, of_integers: bool = False) -> None:
    @aten(name)
    def function(b: Builder, x: Value) -> Value:
        return formula(b, x) if x.is_float else filled(b, x.shape, of_integers, BOOL)


_on_floats("exp", "exp")
_on_floats("log", "log")
_on_floats("sqrt", "sqrt")
_on_floats("rsqrt", "rsqrt")
_on_floats("reciprocal", "reciprocal")
_on_floats("sin", "sin")
_on_floats("cos", "cos")
_on_floats("tan", "tan")
_on_floats("sinh", "sinh")
_on_floats("cosh", "cosh")
_on_floats("log1p", "log1p", "special_log1p")
_on_floats("expm1", "expm1", "special_expm1")
_on_floats("erf", "erf", "special_erf")
_on_floats("asin", "asin", "arcsin")
_on_floats("acos", "acos", "arccos")
_on_floats("atan", "atan", "arctan")
_on_floats("asinh", "asinh", "arcsinh")
_on_floats("acosh", "acosh", "arccosh")
_on_floats("atanh", "atanh", "arctanh")
_on_floats(lambda b, x: b.mul(b.log(x), 1 / math.log(2)), "log2")
_on_floats(lambda b, x: b.mul(b.log(x), 1 / math.log(10)), "log10")
_on_floats(lambda b, x: b.pow(2.0, x), "exp2", "special_exp2")
_on_floats(lambda b, x: b.sub(1, b.erf(x)), "erfc", "special_erfc")
_on_floats(lambda b, x: b.mul(x, math.pi / 180), "deg2rad")
_on_floats(lambda b, x: b.mul(x, 180 / math.pi), "rad2deg")
_on_floats(lambda b, x: b.sub(x, b.mul(b.sign(x), b.floor(b.abs(x)))), "frac")
_on_floats(lambda b, x: b.where(b.equal(x, 0), 1, b.div(b.sin(b.mul(x, math.pi)), b.mul(x, math.pi))), "sinc")
_keeping_type("abs", "absolute")
_keeping_type("neg", "negative")
_keeping_type("sign", "sgn")
_keeping_type("floor", floats_only=True)
_keeping_type("ceil", floats_only=True)
_test("isnan", lambda b, x: b.is_nan(x))
_test("isinf", lambda b, x: b.is_inf(x))
_test("isposinf", lambda b, x: b.equal(x, math.inf))
_test("isneginf", lambda b, x: b.equal(x, -math.inf))
_test("isfinite", lambda b, x: b.less(b.abs(x), math.inf), of_integers=True)


@aten("square")
def square(b: Builder, x: Value) -> Value:
    return b.cast(x, dtype=INT64) if x.dtype == BOOL else b.square(x)


@aten("round")
def round_half_even(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    if not x.is_float:
        return x
    if not decimals:
        return b.round(x)
    require(abs(decimals) < 300, f"cannot round to {decimals} decimals")
    factor = 10.0 ** abs(decimals)
    if decimals > 0:
        return b.div(b.round(b.mul(x, factor)), factor)
    return b.mul(b.round(b.div(x, factor)), factor)


@aten("logical_not")
def logical_not(b: Builder, x: Value) -> Value:
    return b.logical_not(b.cast(x, dtype=BOOL))


@aten("bitwise_not")
def bitwise_not(b: Builder, x: Value) -> Value:
    return b.logical_not(x) if x.dtype == BOOL else b.bit_not(x)


@aten("logit", "special_logit")
def logit(b: Builder, x: Value, eps: float | None = None) -> Value:
    x = floating(b, x) if eps is None else b.clip(floating(b, x), low=eps, high=1 - eps)
    return b.log(b.div(x, b.sub(1, x)))


@aten("nan_to_num")
def nan_to_num(
    b: Builder, x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not x.is_float:
        return x
    largest = float(np.finfo(x.dtype).max)
    result = b.where(b.equal(x, math.inf), largest if posinf is None else posinf, x)
    result = b.where(b.equal(x, -math.inf), -largest if neginf is None else neginf, result)
    return b.where(b.is_nan(x), nan or 0.0, result)


@aten("trunc", "fix")
def truncate(b: Builder, x: Value) -> Value:
    return b.mul(b.sign(x), b.floor(b.abs(x))) if x.is_float else x
