"""The parts of a tensor that have a scale of their own, such as boxes in pixels beside scores in [0, 1].

Judged as a whole, a small part could be anything. Parts are found from the expected values alone, since one layer may
give them all.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnferry.ir import FLOAT32, Array

_SHORTEST_CHANNEL = 8  # a shorter one may be small by chance
_GAPS = ((3, 4), (8, 2))  # so many empty octaves, with so many elements below them, are no chance
_RUN = 16
_LOW_QUANTILE = 0.1
_LARGEST_OVER_LOW = 32  # about how far the largest of many normal values lies above that quantile
_MOST_SORTED = 1 << 16


def channel_scales(sizes: Array) -> Array:
    """For each magnitude, the largest in its channel along whichever axis gives the least, huge outliers aside."""
    sizes = np.asarray(sizes, FLOAT32)
    scales = np.full(sizes.shape, sizes.max(initial=0), FLOAT32)
    if (gap := _highest_gap(sizes)) is not None:
        is_huge = sizes > gap
        return np.where(is_huge, scales, channel_scales(np.where(is_huge, 0, sizes)))
    for axis, count in enumerate(sizes.shape):
        if count > 1 and sizes.size >= _SHORTEST_CHANNEL * count:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            largest = sizes.max(others, keepdims=True)
            # After a ReLU, a channel's few small values say nothing of its scale.
            is_filled = 2 * np.count_nonzero(sizes, others, keepdims=True) > sizes.size // count
            np.minimum(scales, largest, out=scales, where=is_filled)
    return scales


def fine_scales(sizes: Array) -> Array:
    """The same, and also for parts that were flattened together, in runs or interleaved."""
    scales = channel_scales(sizes).ravel()
    flat = np.asarray(sizes, FLOAT32).ravel()
    if flat.size >= 2 * _RUN:
        starts = np.arange(0, flat.size - _RUN + 1, _RUN)
        runs = np.repeat(np.maximum.reduceat(flat, starts), np.diff(starts, append=flat.size))
        np.minimum(scales, runs, out=scales, where=runs > 0)
    if len(nonzero := flat[flat > 0]) >= _SHORTEST_CHANNEL:
        some = np.random.default_rng(0).choice(nonzero, _MOST_SORTED) if len(nonzero) > _MOST_SORTED else nonzero
        low = np.partition(some, rank := int(_LOW_QUANTILE * len(some)))[rank]
        np.minimum(scales, np.maximum(flat, _LARGEST_OVER_LOW * float(low)), out=scales)
    return scales.reshape(sizes.shape)


def bands(scales: Array, ratio: float) -> Iterator[Array]:
    """Masks of the elements whose scales lie within `ratio` of each other, from the largest down."""
    remaining = np.ones(scales.shape, bool)
    while remaining.any():
        band = remaining & (scales >= scales.max(where=remaining, initial=0) / ratio)
        remaining &= ~band
        yield band


def _highest_gap(sizes: Array) -> float | None:
    """A magnitude that no element is near, with some above it and several below."""
    exponents = sizes[sizes > 0].view(np.int32) >> 23
    counts = np.bincount(exponents)
    filled = np.flatnonzero(counts)
    below, widths = np.cumsum(counts[filled])[:-1], np.diff(filled)
    is_gap = [(widths > octaves) & (below >= fewest) for octaves, fewest in _GAPS]
    gaps = np.flatnonzero(np.any(is_gap, axis=0))
    return 2.0 ** int(filled[gaps[-1]] - 125) if len(gaps) else None
