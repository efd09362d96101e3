"""Complex tensors, held as their real and imaginary parts: enough for spectra and rotary embeddings."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Term
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.tensors import COMPLEX
from nnferry.formats.torch.reader.values import Device
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, from_parts
from nnferry.ir import FLOAT64, Builder, Value

aten("complex")(from_parts)
aten("polar")(complex_numbers.from_polar)
aten("abs")(complex_numbers.magnitude)
aten("angle")(complex_numbers.angle)
aten("conj", "_conj", "conj_physical")(complex_numbers.conjugate)
aten("exp")(complex_numbers.exponential)


@aten("view_as_real", memory="view")
def view_as_real(b: Builder, x: Complex) -> Value:
    return complex_numbers.to_signal(b, x)


@aten("view_as_complex", memory="view")
def view_as_complex(b: Builder, x: Value) -> Complex:
    return Complex(b.gather(x, 0, axis=-1), b.gather(x, 1, axis=-1))


@aten("real", memory="view")
def real_part(b: Builder, x: Complex) -> Value:
    return x.real


@aten("imag", memory="view")
def imaginary_part(b: Builder, x: Complex) -> Value:
    return x.imag


@aten("pow")
def whole_power(b: Builder, x: Complex, exponent: int) -> Complex:
    if not 0 < exponent <= 16:
        raise UnsupportedError("a complex tensor can be raised only to a small positive integer")
    return functools.reduce(functools.partial(_multiply, b), [x] * exponent)


@aten("resolve_conj", memory="same")
def resolved(b: Builder, x: Complex) -> Complex:
    return x


@aten("to", memory="same")
def moved(b: Builder, x: Complex, device: Device | None = None, *, dtype: int | None = None) -> Complex:
    if dtype not in (None, COMPLEX[x.real.dtype == FLOAT64]):
        raise UnsupportedError("changing a complex tensor's type is not supported")
    return x


def _parts(b: Builder, x: Complex | Term, like: Complex) -> Complex:
    if isinstance(x, Complex):
        return Complex(b.cast(x.real, dtype=like.real.dtype), b.cast(x.imag, dtype=like.real.dtype))
    return Complex(as_type(b, x, like.real.dtype), as_type(b, 0, like.real.dtype))


def _multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    if y.imag.scalar() == 0:
        return Complex(b.mul(x.real, y.real), b.mul(x.imag, y.real))
    return complex_numbers.multiply(b, x, y)


def _divide(b: Builder, x: Complex, y: Complex) -> Complex:
    if y.imag.scalar() == 0:
        return Complex(b.div(x.real, y.real), b.div(x.imag, y.real))
    product, size = _multiply(b, x, complex_numbers.conjugate(b, y)), complex_numbers.squared_magnitude(b, y)
    return Complex(b.div(product.real, size), b.div(product.imag, size))


def _arithmetic(name: str, formula: Callable[[Builder, Complex, Complex], Complex]) -> None:
    @aten(name)
    def left(b: Builder, x: Complex, other: Complex | Term) -> Complex:
        return formula(b, x, _parts(b, other, x))

    @aten(name)
    def right(b: Builder, x: Term, other: Complex) -> Complex:
        return formula(b, _parts(b, x, other), other)


_arithmetic("add", lambda b, x, y: from_parts(b, b.add(x.real, y.real), b.add(x.imag, y.imag)))
_arithmetic("sub", lambda b, x, y: from_parts(b, b.sub(x.real, y.real), b.sub(x.imag, y.imag)))
_arithmetic("mul", _multiply)
_arithmetic("div", _divide)
