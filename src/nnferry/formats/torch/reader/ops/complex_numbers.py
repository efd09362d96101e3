"""Making complex tensors, and taking them apart. Their arithmetic is beside that of real ones."""

from __future__ import annotations

from nnferry.formats.torch.reader.table import aten
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, from_parts
from nnferry.ir import Builder, Value

aten("complex")(from_parts)
aten("polar")(complex_numbers.from_polar)
aten("angle")(complex_numbers.angle)


@aten("conj", "_conj", "conj_physical")
def conjugate(b: Builder, x: Complex) -> Complex:
    return complex_numbers.conjugate(b, x)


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


@aten("resolve_conj", memory="same")
def resolved(b: Builder, x: Complex) -> Complex:
    return x


@aten("conj", "conj_physical", "resolve_conj", "real", memory="same")
def already_real(b: Builder, x: Value) -> Value:
    return x
