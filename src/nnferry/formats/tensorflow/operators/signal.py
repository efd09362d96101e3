"""Complex numbers, held as two real tensors; the arithmetic that may take them; and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.data import Complex
from nnferry.formats.tensorflow.operators.shapes import transpose, zeros_like
from nnferry.formats.tensorflow.operators.table import reads
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import stack
from nnferry.ops.signal import dft
from nnferry.ops.tensorflow_forms import entries

_TYPES = "Tout Treal Tcomplex"


def _complex(b: Builder, x: Value | Complex) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, zeros_like(b, x))


@reads("Complex", ignores=_TYPES)
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    shape = list(b.add(real, imag).shape)
    return Complex(real, imag).map(lambda part: b.broadcast_to(part, shape))


@reads("Real", ignores=_TYPES)
def real_part(b: Builder, x: Value | Complex) -> Value:
    return _complex(b, x).real


@reads("Imag", ignores=_TYPES)
def imaginary_part(b: Builder, x: Value | Complex) -> Value:
    return _complex(b, x).imag


@reads("ComplexAbs", ignores=_TYPES)
def magnitude(b: Builder, x: Value | Complex) -> Value:
    x = _complex(b, x)
    return b.sqrt(b.add(b.square(x.real), b.square(x.imag)))


@reads("Angle", ignores=_TYPES)
def angle(b: Builder, x: Value | Complex) -> Value:
    x = _complex(b, x)
    return b.atan2(x.imag, x.real)


@reads("Conj")
def conjugate(b: Builder, x: Value | Complex) -> Value | Complex:
    return Complex(x.real, b.neg(x.imag)) if isinstance(x, Complex) else x


@reads("ConjugateTranspose")
def conjugate_transpose(b: Builder, x: Value | Complex, perm: Value) -> Value | Complex:
    x = conjugate(b, x)
    return x.map(lambda part: transpose(b, part, perm)) if isinstance(x, Complex) else transpose(b, x, perm)


@reads("Mul")
def multiply(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.mul(x, y)
    x, y = _complex(b, x), _complex(b, y)
    real = b.sub(b.mul(x.real, y.real), b.mul(x.imag, y.imag))
    return Complex(real, b.add(b.mul(x.real, y.imag), b.mul(x.imag, y.real)))


@reads("Div", "RealDiv")
def divide(b: Builder, x: Value | Complex, y: Value | Complex) -> Value | Complex:
    if isinstance(x, Value) and isinstance(y, Value):
        return b.div(x, y)
    y = _complex(b, y)
    power = b.add(b.square(y.real), b.square(y.imag))
    return multiply(b, x, Complex(b.div(y.real, power), b.div(b.neg(y.imag), power)))


@reads("Square")
def square(b: Builder, x: Value | Complex) -> Value | Complex:
    return b.square(x) if isinstance(x, Value) else multiply(b, x, x)


@reads("Exp")
def exponential(b: Builder, x: Value | Complex) -> Value | Complex:
    if isinstance(x, Value):
        return b.exp(x)
    size = b.exp(x.real)
    return Complex(b.mul(size, b.cos(x.imag)), b.mul(size, b.sin(x.imag)))


def _transform(count: int, inverse: bool, real: bool) -> Callable[..., Value | Complex]:
    def read(b: Builder, x: Value | Complex, lengths: Value | None = None) -> Value | Complex:
        signal = stack(b, [x.real, x.imag] if isinstance(x, Complex) else [x], -1)
        require(signal.rank > count, f"cannot transform {count} axes of a tensor of rank {signal.rank - 1}")
        sizes = [None] * count if lengths is None else entries(b, lengths, "the lengths", count)
        # The last axis is the one-sided one, so it goes first from real numbers and last back to them.
        for index in range(count) if inverse else reversed(range(count)):
            is_onesided = real and index == count - 1
            signal = dft(b, signal, index - count - 1, length=sizes[index], inverse=inverse, onesided=is_onesided)
        if real and inverse:
            return b.squeeze(signal, axes=[-1])
        return Complex(*(b.squeeze(part, axes=[-1]) for part in b.emit("split", signal, axis=-1, sizes=(1, 1))))

    return read


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    for _prefix in ("", "I", "R", "IR"):
        reads(f"{_prefix}FFT{_suffix}", ignores=_TYPES)(_transform(_count, "I" in _prefix, "R" in _prefix))
