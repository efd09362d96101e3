"""Making complex numbers, and taking them apart."""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.ops.movement import transpose
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, as_complex
from nnferry.ir import Builder, Value
from nnferry.ops.elementwise import NUMBERS, check_operands

_TYPES = "Tout Treal Tcomplex"


@reads("Complex", ignores=_TYPES)
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    check_operands(NUMBERS, real, imag)
    return complex_numbers.from_parts(b, real, imag)


@reads("Real", ignores=_TYPES)
def real_part(b: Builder, x: Value | Complex) -> Value:
    return complex_numbers.real_part(x)


@reads("Imag", ignores=_TYPES)
def imaginary_part(b: Builder, x: Value | Complex) -> Value:
    return as_complex(b, x).imag


@reads("ComplexAbs", ignores=_TYPES)
def magnitude(b: Builder, x: Value | Complex) -> Value:
    return complex_numbers.magnitude(b, as_complex(b, x))


@reads("Angle", ignores=_TYPES)
def angle(b: Builder, x: Value | Complex) -> Value:
    return complex_numbers.angle(b, as_complex(b, x))


@reads("Conj")
def conjugate(b: Builder, x: Value | Complex) -> Value | Complex:
    return complex_numbers.conjugate(b, x) if isinstance(x, Complex) else x


@reads("ConjugateTranspose")
def conjugate_transpose(b: Builder, x: Value | Complex, perm: Value) -> Value | Complex:
    x = conjugate(b, x)
    return x.map(lambda part: transpose(b, part, perm)) if isinstance(x, Complex) else transpose(b, x, perm)
