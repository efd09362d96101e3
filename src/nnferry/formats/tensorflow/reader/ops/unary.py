"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.ops.arithmetic import multiply
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import Builder, OpName, Value

_UNARY: dict[str, OpName] = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh", "Atan": "atan", "Atanh": "atanh",
    "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh", "Erf": "erf", "Expm1": "expm1", "Floor": "floor", "Inv": "reciprocal",
    "Invert": "bit_not", "IsInf": "is_inf", "IsNan": "is_nan", "Log": "log", "Log1p": "log1p",
    "LogicalNot": "logical_not", "Reciprocal": "reciprocal", "Rint": "round", "Rsqrt": "rsqrt", "Sign": "sign",
    "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt", "Tan": "tan",
}  # fmt: skip


def unary(op: OpName) -> Callable[[Builder, Value], Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


for _name, _op in _UNARY.items():
    reads(_name)(unary(_op))
reads("Neg", linear=True)(unary("neg"))


@reads("Round")
def round_half_even(b: Builder, x: Value) -> Value:
    return b.round(x) if x.is_float else x


@reads("Erfc")
def erfc(b: Builder, x: Value) -> Value:
    """1 + erf(-x), with the sign taken into any product, is the form in which GELU is recognised."""
    if (negation := x.made_by("neg")) is not None:
        return b.add(b.erf(negation.input(0)), 1)
    if (product := x.made_by("mul")) is not None and (negation := product.input(0).made_by("neg")) is not None:
        return b.add(b.erf(b.mul(negation.input(0), product.input(1))), 1)
    return b.sub(1, b.erf(x))


@reads("IsFinite")
def is_finite(b: Builder, x: Value) -> Value:
    return b.logical_not(b.logical_or(b.is_nan(x), b.is_inf(x)))


@reads("Square")
def square(b: Builder, x: Value | Complex) -> Value | Complex:
    return b.square(x) if isinstance(x, Value) else multiply(b, x, x)


@reads("Exp")
def exponential(b: Builder, x: Value | Complex) -> Value | Complex:
    return b.exp(x) if isinstance(x, Value) else complex_numbers.exponential(b, x)
