"""Complex numbers; the arithmetic that may take them; and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.ops.movement import transpose
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex, as_complex, from_signal, to_signal
from nnferry.frontend.composites.signal import dft
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.ir import Builder, Value, require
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


@reads("Mul")
def multiply(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.mul(x, y)
    return complex_numbers.multiply(b, as_complex(b, x), as_complex(b, y))


@reads("Div", "RealDiv")
def divide(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.div(x, y)
    y = as_complex(b, y)
    power = complex_numbers.squared_magnitude(b, y)
    return multiply(b, x, Complex(b.div(y.real, power), b.div(b.neg(y.imag), power)))


@reads("Square")
def square(b: Builder, x: Value | Complex) -> Value | Complex:
    return b.square(x) if isinstance(x, Value) else multiply(b, x, x)


@reads("Exp")
def exponential(b: Builder, x: Value | Complex) -> Value | Complex:
    return b.exp(x) if isinstance(x, Value) else complex_numbers.exponential(b, x)


def _transform(count: int, inverse: bool, real: bool) -> Callable[..., Value | Complex]:
    def read(b: Builder, x: Value | Complex, lengths: Value | None = None) -> Value | Complex:
        signal = to_signal(b, x)
        require(signal.rank > count, f"cannot transform {count} axes of a tensor of rank {signal.rank - 1}")
        sizes = [None] * count if lengths is None else entries(b, lengths, "the lengths", count)
        # The last axis is the one-sided one, so it goes first from real numbers and last back to them.
        for index in range(count) if inverse else reversed(range(count)):
            is_onesided = real and index == count - 1
            signal = dft(b, signal, index - count - 1, length=sizes[index], inverse=inverse, onesided=is_onesided)
        return b.squeeze(signal, axes=[-1]) if real and inverse else from_signal(b, signal)

    return read


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    for _prefix in ("", "I", "R", "IR"):
        reads(f"{_prefix}FFT{_suffix}", ignores=_TYPES)(_transform(_count, "I" in _prefix, "R" in _prefix))
