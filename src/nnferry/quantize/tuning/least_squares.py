"""The scale and the zero point of each block, fitted to its weights by weighted least squares.

Weights come as [blocks, weights in a block, rows], which NumPy reduces several times as fast as the other way round.
A few ranges are tried. Each gives integers, to which the line is then fitted, and the best fit wins.
"""

from __future__ import annotations

import numpy as np

from nnferry.backend.quant_support import Scheme
from nnferry.ir import FLOAT16, FLOAT32, Array

_TINY = np.float32(1e-30)
_SMALLEST_HALF = np.finfo(FLOAT16).tiny
_CLIPPED_STEPS = (0.0, 0.5, 1.0, 1.6, 2.4)  # by which the range may fall short of the extremes


def fit_blocks(weights: Array, importance: Array, scheme: Scheme) -> tuple[Array, Array]:
    """`importance` is [blocks, 1, weights in a block], and sums to 1 in each. Both results are [blocks, 1, rows]."""
    least, most = weights.min(1, keepdims=True), weights.max(1, keepdims=True)
    if scheme.has_offsets and not scheme.symmetric:
        scale, offset = _free_line(weights, importance, scheme, least, most)
        scale = _storable(scale, scheme)
        return scale, -(offset.astype(FLOAT16) if scheme.half_scales else offset) / scale
    scale, zero = _line_through_zero(weights, importance, scheme, least.clip(max=0), most.clip(min=0))
    return _storable(scale, scheme), zero


def _storable(scale: Array, scheme: Scheme) -> Array:
    return (
        np.maximum(scale, _SMALLEST_HALF).astype(FLOAT16).astype(FLOAT32)
        if scheme.half_scales
        else np.maximum(scale, _TINY)
    )


def _free_line(weights: Array, importance: Array, scheme: Scheme, least: Array, most: Array) -> tuple[Array, Array]:
    """A scale, and the real number of the integer 0."""
    low, high = scheme.limits
    middle, span = (most + least) / 2, np.maximum(most - least, _TINY)
    best_scale, best_offset = np.full_like(span, 1 / (high - low)), np.full_like(span, 0.5 / (high - low))
    if scheme.bits < 8:
        x = weights - middle
        x /= span
        mean_x, best_gain = importance @ x, np.zeros_like(span)
        steps, product = np.empty_like(x), np.empty_like(x)
        for clipped in _CLIPPED_STEPS:
            np.multiply(x, high - low + clipped, out=steps)
            np.floor(steps, out=steps).clip(low, high, out=steps)
            mean = importance @ steps
            covariance = importance @ np.multiply(steps, x, out=product) - mean * mean_x
            scale = covariance / np.maximum(importance @ np.square(steps, out=product) - mean * mean, 1e-6)
            is_better = scale * covariance > best_gain
            for best, new in (
                (best_gain, scale * covariance),
                (best_scale, scale),
                (best_offset, mean_x - scale * mean),
            ):
                np.copyto(best, new, where=is_better)
    return best_scale * span, best_offset * span + middle


def _line_through_zero(
    weights: Array, importance: Array, scheme: Scheme, least: Array, most: Array
) -> tuple[Array, Array]:
    """A scale, and a whole zero point."""
    low, high = scheme.limits
    full = np.maximum(
        np.maximum(most / high, least / low) if scheme.symmetric else (most - least) / (high - low), _TINY
    )
    zero = np.zeros_like(full) if scheme.symmetric else np.rint(low - least / full).clip(low, high)
    best_scale, best_gain = np.ones_like(full), np.zeros_like(full)
    if scheme.bits < 8:
        x = weights / full
        steps, product = np.empty_like(x), np.empty_like(x)
        for clipped in (-0.8, *_CLIPPED_STEPS):
            np.rint(np.multiply(x, 1 + clipped / (high - low), out=steps), out=steps)
            np.minimum(np.maximum(steps, low - zero, out=steps), high - zero, out=steps)
            overlap = importance @ np.multiply(steps, x, out=product)
            scale = overlap / np.maximum(importance @ np.square(steps, out=product), 1e-6)
            is_better = scale * overlap > best_gain
            np.copyto(best_gain, scale * overlap, where=is_better)
            np.copyto(best_scale, scale, where=is_better)
    return best_scale * full, zero
