"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.elements import CODES, plain_type
from nnferry.formats.onnx.reader.operands import (
    axis_in,
    constant_int,
    constant_number,
    expect_integers,
    expect_rank,
    expect_rank_from,
    scalar,
    static_size,
)
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.frontend.composites import signal
from nnferry.ir import FLOAT32, FLOAT64, INT64, Builder, Value, constant, require
from nnferry.ops.slicing import END

_FLOAT = CODES["FLOAT"]
_MAX_MEL_WEIGHTS = 1 << 25


def _count(b: Builder, value: Value) -> Value:
    expect_integers(value)
    require(value.scalar() is None or 0 <= value.scalar() < END, f"{value.scalar()} is no number of samples")
    return scalar(b, value, INT64)


def _checked(x: Value) -> Value:
    expect_rank_from(x, 2)
    static_size(x.shape[-1], "whether the signal is real or complex")
    return x


@reads("DFT", inputs_since=20)
def dft(
    b: Builder,
    x: Value,
    length: Value | None,
    axis: Value | None,
    *,
    ctx: NodeContext,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    default_axis = 1 if ctx.opset < 20 else -2
    along = default_axis if axis is None else constant_int(axis, "the axis")
    count = length and _count(b, length)
    return signal.dft(
        b, _checked(x), axis_in(along, x.rank), length=count, inverse=bool(inverse), onesided=bool(onesided)
    )


@reads("STFT")
def stft(b: Builder, x: Value, step: Value, window: Value | None, length: Value | None, *, onesided: int = 1) -> Value:
    x = b.unsqueeze(x, axes=[2]) if x.rank == 2 else x  # as PyTorch exports real signals
    expect_rank(x, 3)
    default_size = x.shape[1] if window is None else None
    size = default_size if length is None else _count(b, length)
    return signal.stft(b, _checked(x), _count(b, step), window=window, length=size, onesided=bool(onesided))


def _cosine_window(b: Builder, size: Value, coefficients: tuple[float, ...], periodic: int, datatype: int) -> Value:
    size = _count(b, size)
    dtype = plain_type(datatype)
    real = FLOAT64 if dtype == FLOAT64 else FLOAT32
    period = b.cast(size if periodic else b.sub(size, 1), dtype=real)
    angles = b.mul(b.cast(b.range(0, size, 1), dtype=real), b.div(math.tau, period))
    window = b.value(coefficients[0], real)
    for harmonic, coefficient in enumerate(coefficients[1:], 1):
        window = b.add(window, b.mul(b.cos(b.mul(angles, harmonic)), coefficient))
    return b.cast(window, dtype=dtype)


@reads("HannWindow")
def hann_window(b: Builder, size: Value, *, periodic: int = 1, output_datatype: int = _FLOAT) -> Value:
    return _cosine_window(b, size, (0.5, -0.5), periodic, output_datatype)


@reads("BlackmanWindow")
def blackman_window(b: Builder, size: Value, *, periodic: int = 1, output_datatype: int = _FLOAT) -> Value:
    return _cosine_window(b, size, (0.42, -0.5, 0.08), periodic, output_datatype)


@reads("HammingWindow", since=29)
def hamming_window(
    b: Builder,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: int = 1,
    output_datatype: int = _FLOAT,
) -> Value:
    return _cosine_window(b, size, (alpha, -beta), periodic, output_datatype)


@reads("HammingWindow")
def first_hamming_window(b: Builder, size: Value, *, periodic: int = 1, output_datatype: int = _FLOAT) -> Value:
    return _cosine_window(b, size, (25 / 46, -21 / 46), periodic, output_datatype)


@reads("MelWeightMatrix")
def mel_weight_matrix(
    b: Builder, bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = _FLOAT
) -> Value:
    """Triangles whose corners are evenly spaced in mels, each moved down to a bin of the spectrum."""
    count = constant_int(bands, "the number of bands")
    points = constant_int(length, "the transform's length")
    hertz = np.array([constant_number(edge, "each edge") for edge in (low, high)], FLOAT64)
    samples = constant_int(rate, "the sample rate")
    require(min(count, points, samples) > 0, "the band count, length and sample rate must be positive")
    require(((hertz >= 0) & (hertz <= samples)).all(), f"the edges {hertz.tolist()} do not fit the sample rate")
    if count * points > _MAX_MEL_WEIGHTS:
        raise UnsupportedError(f"{count} bands of {points} points are too many")
    lowest, highest = np.log1p(hertz / 700)
    mels = np.linspace(lowest, highest, num=count + 2, endpoint=False)
    corners = (points + 1) * 700 * np.expm1(mels) // samples
    left = corners[:-2]
    center = corners[1:-1]
    right = corners[2:]
    bins = np.arange(points // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(center - left, 1)
    falling = (right - bins) / np.maximum(right - center, 1)
    weights = np.where(bins == center, 1, np.maximum(np.where(bins < center, rising, falling), 0))
    return constant(weights, plain_type(output_datatype))
