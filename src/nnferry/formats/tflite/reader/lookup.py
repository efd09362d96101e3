"""The table through which LiteRT computes a function of int16 values. Near a pole, it is far from the function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.ir import FLOAT32, INT32, Array, Builder, Value

_SEGMENTS = 512
_LOW, _HIGH = -(2**15), 2**15 - 1
_LEVELS = 2**16
_SEGMENT_LEVELS = _LEVELS // _SEGMENTS


def interpolated(b: Builder, x: Value, function: Callable[[Array], Array], scale: float, output_scale: float) -> Value:
    """`x` and the result are real numbers, on grids with these scales and no zero point."""
    table = _table(function, scale, output_scale)
    slopes = np.diff(table)
    levels = b.sub(b.round(b.div(x, scale)), _LOW)
    segment = b.floor(b.div(levels, _SEGMENT_LEVELS))
    fraction = b.sub(b.div(levels, _SEGMENT_LEVELS), segment)
    index = b.cast(segment, dtype=INT32)
    start, slope = (b.gather(part.astype(np.int16).astype(FLOAT32), index, axis=0) for part in (table[:-1], slopes))
    y = b.add(start, b.floor(b.add(b.mul(slope, fraction), 0.5)))
    if np.abs(slopes).max() > _HIGH:  # LiteRT's slope and result wrap around
        y = b.sub(y, b.mul(b.floor(b.div(b.sub(y, _LOW), _LEVELS)), _LEVELS))
    return b.mul(y, output_scale)


def _table(function: Callable[[Array], Array], scale: float, output_scale: float) -> Array:
    """Each entry is moved by half of the error that interpolation makes in the middle of its segment."""
    points = np.linspace(_LOW * scale, _HIGH * scale, 2 * _SEGMENTS + 1)
    with np.errstate(all="ignore"):
        exact = np.minimum(function(points) * _LEVELS / ((_LEVELS - 1) * output_scale), np.finfo(FLOAT32).max)
    entries, middles = np.rint(exact[::2]), np.rint(exact[1::2])
    errors = np.rint((entries[:-1] + exact[2::2]) / 2) - middles
    entries[:-1] -= np.rint(errors / 2)
    return np.asarray(np.clip(entries, _LOW, _HIGH), INT32)
