"""The Fourier transform. The operators on complex numbers, which only take its result apart, are here too."""

from __future__ import annotations

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites import complex_numbers
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.composites.signal import dft
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.ir import Builder, Value, require


@reads("RFFT2D")
def rfft_2d(b: Builder, x: Value, lengths: Value) -> Complex:
    require(x.rank >= 2, f"it cannot transform two axes of {x.type}")
    rows, columns = entries(b, lengths, "the lengths", 2)
    spectrum = dft(b, b.unsqueeze(x, axes=[-1]), -2, length=columns, onesided=True)
    if (rows, x.shape[-2]) != (1, 1):  # a 1-D transform is written with a unit axis
        spectrum = dft(b, spectrum, -3, length=rows)
    return complex_numbers.from_signal(b, spectrum)


@reads("REAL")
def real(b: Builder, x: Complex) -> Value:
    return x.real


@reads("IMAG")
def imag(b: Builder, x: Complex) -> Value:
    return x.imag


@reads("COMPLEX_ABS")
def magnitude(b: Builder, x: Complex) -> Value:
    return complex_numbers.magnitude(b, x)
