"""Fourier transforms and windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.complex_numbers import view_as_complex
from nnferry.formats.torch.reader.ops.slicing import pad, roll
from nnferry.formats.torch.reader.overloads import Ints, Size, Sizes
from nnferry.formats.torch.reader.promotion import as_type, filled, floating, scaled
from nnferry.formats.torch.reader.table import add_sizes, aten, axes_of, batched, like_batch
from nnferry.frontend.composites import signal
from nnferry.frontend.composites.complex_numbers import Complex, real_part, to_signal
from nnferry.frontend.composites.patches import fold_patches
from nnferry.frontend.operands import require_at
from nnferry.ir import FLOAT32, Builder, DType, Value, constant, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import slice_axis

_NORM_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _transform(
    b: Builder, x: Value | Complex, length: Size | None, dim: int, norm: str | None, inverse: bool, onesided: bool
) -> Value | Complex:
    require(norm in _NORM_POWERS, f"unknown normalisation {norm!r}")
    data = floating(b, to_signal(b, x))
    axis = normalize_axis(dim, data.rank - 1)
    if length is None or length == -1:
        length = 2 * (data.shape[axis] - 1) if inverse and onesided else data.shape[axis]
    result = signal.dft(b, data, axis, length=length, inverse=inverse, onesided=onesided)
    if power := _NORM_POWERS[norm]:
        result = b.mul(result, b.pow(as_type(b, length, data.dtype), power if inverse else -power))
    return b.squeeze(result, axes=[-1]) if inverse and onesided else view_as_complex(b, result)


def _family(name: str, inverse: bool, onesided: bool) -> None:
    @aten(f"fft_{name}")
    def one_axis(b: Builder, x: Value | Complex, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Any:
        return _transform(b, x, n, dim, norm, inverse, onesided)

    @aten(f"fft_{name}n")
    def many_axes(
        b: Builder, x: Value | Complex, s: Sizes | None = None, dim: Ints | None = None, norm: str | None = None
    ) -> Any:
        rank = real_part(x).rank
        axes = dim or range(-len(s) if s else -rank, 0)
        require(axes and (not s or len(s) == len(axes)), "needs one size for each axis")
        # The last axis is the one-sided one, so it goes first from real numbers and last back to them.
        order = range(len(axes))
        for index in order if inverse else reversed(order):
            is_onesided = onesided and index == order[-1]
            x = _transform(b, x, s[index] if s else None, axes[index], norm, inverse, is_onesided)
        return x

    @aten(f"fft_{name}2")
    def two_axes(
        b: Builder, x: Value | Complex, s: Sizes | None = None, dim: Ints = (-2, -1), norm: str | None = None
    ) -> Any:
        return many_axes(b, x, s, dim, norm)


_family("fft", inverse=False, onesided=False)
_family("ifft", inverse=True, onesided=False)
_family("rfft", inverse=False, onesided=True)
_family("irfft", inverse=True, onesided=True)


@aten("_fft_r2c")
def real_to_complex(b: Builder, x: Value, dim: Ints, normalization: int, onesided: bool) -> Any:
    result: Value | Complex = x
    for position, axis in enumerate(reversed(dim)):
        norm = {0: "backward", 1: "ortho", 2: "forward"}.get(normalization, "?")
        result = _transform(b, result, None, axis, norm, False, onesided and position == 0)
    return result


@aten("fft_fftshift")
def fftshift(b: Builder, x: Value, dim: Ints | None = None) -> Value:
    return roll(b, x, [x.shape[axis] // 2 for axis in axes_of(x, dim)], axes_of(x, dim))


@aten("fft_ifftshift")
def ifftshift(b: Builder, x: Value, dim: Ints | None = None) -> Value:
    return roll(b, x, [-(x.shape[axis] // 2) for axis in axes_of(x, dim)], axes_of(x, dim))


def _frame_window(b: Builder, window: Value | None, n_fft: int, length: int | None, dtype: DType) -> Value:
    length = length or n_fft
    require_at(b, 0 < length <= n_fft, f"a window of {length} does not fit in a frame of {n_fft}")
    window = filled(b, [length], 1, dtype) if window is None else b.cast(window, dtype=dtype)
    return b.pad(window, [(n_fft - length) // 2, n_fft - length - (n_fft - length) // 2])


@aten("stft")
def stft(
    b: Builder,
    x: Value | Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value | Complex:
    if align_to_window:
        raise UnsupportedError("align_to_window is not supported")
    data = to_signal(b, x)
    window = scaled(b, _frame_window(b, window, n_fft, win_length, data.dtype), n_fft**-0.5 if normalized else 1)
    half = isinstance(x, Value) if onesided is None else onesided
    spectrum = move_axis(b, signal.stft(b, data, hop_length or n_fft // 4, window=window, onesided=half), -2, -3)
    is_complex = isinstance(x, Complex) if return_complex is None else return_complex
    return view_as_complex(b, spectrum) if is_complex else spectrum


@aten("stft")
def centered_stft(
    b: Builder,
    x: Value,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    center: bool,
    pad_mode: str,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value | Complex:
    x = pad(b, x, [n_fft // 2] * 2, pad_mode) if center else x
    return stft(b, x, n_fft, hop_length, win_length, window, normalized, onesided, return_complex, align_to_window)


@aten("istft")
def istft(
    b: Builder,
    x: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Value:
    if return_complex:
        raise UnsupportedError("a complex signal is not supported")
    hop = hop_length or n_fft // 4
    dtype = x.real.dtype
    bins = slice_axis(b, batched(b, to_signal(b, x), 2), 1, 0, n_fft // 2 + 1)
    frames = b.squeeze(signal.dft(b, bins, 1, length=n_fft, inverse=True, onesided=True), axes=[-1])
    window = b.unsqueeze(_frame_window(b, window, n_fft, win_length, dtype), axes=[0, 2])
    total = n_fft + hop * (frames.shape[2] - 1)
    skipped = n_fft // 2 if center else 0

    def overlap(parts: Value) -> Value:
        added = fold_patches(b, parts, [total], kernel=(n_fft,), strides=(hop,), dilations=(1,), pads=(0, 0))
        end = total - skipped if length is None else add_sizes(b, length, skipped)
        return slice_axis(b, b.squeeze(added, axes=[1]), 1, skipped, end)

    envelope = overlap(b.broadcast_to(b.square(window), [1, *frames.shape[1:]]))
    samples = b.div(overlap(b.mul(frames, scaled(b, window, n_fft**0.5 if normalized else 1))), envelope)
    if length is not None:
        samples = b.pad(samples, [0, 0, 0, add_sizes(b, length, -samples.shape[1])])
    return like_batch(b, samples, x.real, 1)


def _window(name: str, *coefficients: float) -> None:
    @aten(name)
    def window(b: Builder, length: int, periodic: bool = True, *, dtype: DType | None = None) -> Value:
        require(0 <= length < 1 << 24, f"a window cannot have {length} points")
        phase = np.arange(length) * 2 * np.pi / max(length if periodic else length - 1, 1)
        shape = sum(weight * np.cos(order * phase) for order, weight in enumerate(coefficients))
        return constant(np.asarray(1.0 if length == 1 else shape, dtype or FLOAT32).reshape(length))


_window("hann_window", 0.5, -0.5)
_window("hamming_window", 0.54, -0.46)
_window("blackman_window", 0.42, -0.5, 0.08)
