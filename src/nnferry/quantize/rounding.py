"""Scales and integers for one weight tensor, worked out a few channels at a time.

The tensor is seen as [channels, blocks, inputs in a block, taps], with one scale for each channel and block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnferry.backend.quant_support import Scheme
from nnferry.ir import FLOAT16, FLOAT32, INT8, Array, Quantization, Weights
from nnferry.wire.mapped import release_pages

_CHUNK_ELEMENTS = 1 << 17
_SMALLEST_SCALE = 1e-30
_SMALLEST_HALF = float(np.finfo(FLOAT16).tiny)
_LARGEST_HALF = float(np.finfo(FLOAT16).max)


@dataclass(frozen=True)
class Fit:
    scheme: Scheme
    scale: Array  # [channels, blocks]
    zero: Array
    error: float  # the relative L2 distance of the rounded weights

    def params(self, shape: tuple[int, ...]) -> Quantization:
        scheme, bits = self.scheme, self.scheme.bits if self.scheme.bits < 8 else None
        if scheme.block is None:
            layout = () if scheme.axis is None else (-1,)
            return Quantization(
                self.scale.reshape(layout), self.zero.reshape(layout), scheme.axis, None, bits, scheme.dynamic
            )
        taps = shape[2:]  # they share their block's scale
        scale, zero = (
            np.broadcast_to(array.reshape(*array.shape, *[1] * len(taps)), (*array.shape, *taps))
            for array in (self.scale, self.zero)
        )
        return Quantization(scale, zero, 1, scheme.block, bits)


def fit(weights: Array, scheme: Scheme, smallest_scale: Array | float = _SMALLEST_SCALE) -> Fit | None:
    """The scales that lose least, or None if the scheme cannot hold these weights."""
    floors = np.broadcast_to(smallest_scale, 1 if scheme.axis is None else weights.shape[scheme.axis])
    scales = []
    zeros = []
    noise = 0.0
    signal = 0.0
    for rows, chunk in _chunks(weights, scheme):
        if not np.isfinite(chunk).all():
            return None
        groups = chunk.reshape(*chunk.shape[:2], -1)
        with np.errstate(over="ignore", invalid="ignore"):
            signal += float(np.square(groups).sum(dtype=np.float64))
            scale, zero, loss = _best_range(groups, scheme, floors[rows, None, None].astype(FLOAT32))
        scales.append(scale)
        zeros.append(zero.astype(INT8))
        noise += float(loss.sum(dtype=np.float64))
    if not math.isfinite(noise + signal):
        return None
    scale, zero = (np.concatenate(parts)[..., 0] for parts in (scales, zeros))
    return Fit(scheme, scale, zero, math.sqrt(noise / signal) if signal else 0.0)


def half_error(weights: Weights) -> float:
    """The relative L2 distance of the weights in float16. It is not finite if they overflow."""
    noise = signal = 0.0
    with np.errstate(all="ignore"):
        for _, rows in weights.chunks(_CHUNK_ELEMENTS):
            signal += float(np.square(rows).sum(dtype=np.float64))
            noise += float(np.square(rows.astype(FLOAT16) - rows).sum(dtype=np.float64))
    return math.sqrt(noise / signal) if signal else 0.0


def rounded(weights: Array, fitted: Fit) -> Array:
    """The integers, in the shape of the weights."""
    scheme = fitted.scheme
    result = np.empty(weights.shape, INT8)
    channels = _channels_first(result, scheme)
    for rows, chunk in _chunks(weights, scheme):
        steps = chunk / fitted.scale[rows, :, None, None]
        steps += fitted.zero[rows, :, None, None]
        channels[rows] = balanced(steps, *scheme.limits).reshape(channels[rows].shape)
    return result


def _channels_first(array: Array, scheme: Scheme) -> Array:
    return array[None] if scheme.axis is None else np.moveaxis(array, scheme.axis, 0)


def _chunks(weights: Array, scheme: Scheme) -> Iterator[tuple[slice, Array]]:
    channels = _channels_first(weights, scheme)
    inputs = channels.shape[1] if channels.ndim > 1 else 1
    step = max(1, _CHUNK_ELEMENTS * len(channels) // weights.size)
    for start in range(0, len(channels), step):
        chunk = np.ascontiguousarray(channels[start : start + step], FLOAT32)
        blocks = inputs // (scheme.block or inputs)
        yield slice(start, start + step), chunk.reshape(len(chunk), blocks, inputs // blocks, -1)
        if channels.flags.c_contiguous:  # a strided view would fault the same pages in again
            release_pages()
    release_pages()


def _shrinks(bits: int) -> tuple[float, ...]:
    """With few steps, clipping the extremes loses less than spreading the steps to reach them."""
    if bits >= 7:
        return (1.0,)
    return (1.0, 0.94, 0.88, 0.8, 0.7) if bits >= 4 else (1.0, 0.88, 0.76, 0.64, 0.52, 0.4)


def _best_range(groups: Array, scheme: Scheme, floors: Array) -> tuple[Array, Array, Array]:
    low, high = scheme.limits
    least, most = (extreme(groups, axis=-1, keepdims=True, initial=0) for extreme in (np.min, np.max))
    full = np.maximum(most / high, least / low) if scheme.symmetric else (most - least) / (high - low)
    best: tuple[Array, Array, Array] | None = None
    for shrink in _shrinks(scheme.bits):
        scale = np.maximum(full * shrink, floors)
        if scheme.half_scales:
            scale = scale.clip(_SMALLEST_HALF, _LARGEST_HALF).astype(FLOAT16).astype(FLOAT32)
        zero = np.zeros_like(scale) if scheme.symmetric else np.rint(low - least * shrink / scale).clip(low, high)
        steps = groups / scale
        gaps = np.clip(np.rint(steps), low - zero, high - zero)
        gaps -= steps
        loss = np.vecdot(gaps, gaps)[..., None] * np.square(scale)
        if best is not None:
            better = loss < best[2]
            scale, zero, loss = (np.where(better, new, old) for new, old in zip((scale, zero, loss), best, strict=True))
        best = scale, zero, loss
    assert best is not None
    return best


def balanced(steps: Array, low: int, high: int) -> Array:
    """Round so that the errors of each kernel, and then of each block, sum to about zero.

    A layer's inputs share a mean, and neighbouring pixels are alike, so errors that cancel in the weights mostly
    cancel in the result too. Only weights that lie nearly halfway are rounded the other way.
    """
    integers: Array = np.rint(steps).clip(low, high)
    if steps.shape[-1] == 1:
        errors = (integers - steps)[..., 0].clip(-0.5, 0.5)
        integers -= _corrections(errors)[..., None]
    else:
        integers -= _corrections((integers - steps).clip(-0.5, 0.5))
        errors = (integers - steps).clip(-1, 1)
        by_kernel = _corrections(errors.sum(axis=-1))
        chosen = np.nonzero(by_kernel)
        taps = (errors[chosen] * by_kernel[chosen][:, None]).argmax(axis=-1)
        integers[(*chosen, taps)] -= by_kernel[chosen]
    return integers.clip(low, high)


def _corrections(errors: Array) -> Array:
    """1 or -1 for the largest errors on the side that is in excess, as many as bring their sum nearest to zero."""
    excess = np.rint(errors.sum(axis=-1, keepdims=True))
    side, count = np.sign(excess), errors.shape[-1]
    leaning = errors * side
    last_kept = (count - 1 - np.abs(excess)).clip(0).astype(np.intp)
    is_corrected = leaning > np.take_along_axis(np.sort(leaning, axis=-1), last_kept, -1)
    return np.where(is_corrected, side, 0)
