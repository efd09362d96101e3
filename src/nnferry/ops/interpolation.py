"""Reading between pixels: the filters, and sampling at positions that are data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnferry.ir import FLOAT16, FLOAT32, INT32, Builder, Dim, Value, dims
from nnferry.ops.movement import reshape_to

RADIUS = {"linear": 1, "cubic": 2}


def precise(b: Builder, coordinates: Value) -> Value:
    """Half precision is too coarse to address pixels."""
    return b.cast(coordinates, dtype=FLOAT32) if coordinates.dtype == FLOAT16 else coordinates


def filter_weight(b: Builder, distance: Value, mode: str, cubic_a: float = -0.75) -> Value:
    """The triangle or Keys's cubic at a distance that is not negative."""
    if mode == "linear":
        return b.relu(b.sub(1, distance))
    # Each piece is 0 where the other begins, so clipping selects between them.
    near = b.minimum(distance, 1)
    far = b.clip(distance, low=1.0, high=2.0)
    inner = b.add(b.mul(b.sub(b.mul(near, cubic_a + 2), cubic_a + 3), b.square(near)), 1)
    return b.add(inner, b.mul(b.mul(b.sub(far, 1), cubic_a), b.square(b.sub(far, 2))))


def clamped(b: Builder, position: Value, size: Dim, margin: int = 0) -> Value:
    """Float positions clamped to an axis, or to a margin around it."""
    if isinstance(size, int):
        return b.clip(position, low=float(-margin), high=float(size - 1 + margin))
    return b.minimum(b.maximum(position, -margin), size - 1 + margin)


def is_inside(b: Builder, position: Value, size: Dim) -> Value:
    """1.0 for each whole float position within an axis, else 0.0."""
    return b.clip(b.minimum(b.add(position, 1), b.sub(size, position)), low=0.0, high=1.0)


class Tap(NamedTuple):
    """One neighbour along one axis: a whole float position within the axis, and its weight (None for 1)."""

    position: Value
    weight: Value | None


def axis_taps(b: Builder, coordinate: Value, size: Dim, mode: str, padding: str, align_corners: bool) -> list[Tap]:
    """The neighbours of coordinates in pixels, under one of grid_sample's modes and paddings."""
    if padding != "reflection":
        coordinate = clamped(b, coordinate, size, margin=3)  # all is alike beyond, and infinities would give NaN
    if mode == "nearest":
        taps = [Tap(b.round(coordinate), None)]
    else:
        below = b.floor(coordinate)
        fraction = b.sub(coordinate, below)
        taps = [Tap(below, b.sub(1, fraction)), Tap(b.add(below, 1), fraction)]
        if mode == "cubic":
            distances = b.add(fraction, 1), fraction, b.sub(1, fraction), b.sub(2, fraction)
            taps = [Tap(b.add(below, step), filter_weight(b, far, mode)) for step, far in enumerate(distances, -1)]
    return [_padded(b, tap, size, padding, align_corners) for tap in taps]


def _padded(b: Builder, tap: Tap, size: Dim, padding: str, align_corners: bool) -> Tap:
    position, weight = tap
    if padding == "zeros":
        inside = is_inside(b, position, size)
        weight = inside if weight is None else b.mul(weight, inside)
    elif padding == "reflection":
        period = dims.maximum(2 * size - 2, 1) if align_corners else 2 * size
        phase = b.mod(position, period)
        mirror = period if align_corners else period - 1
        position = b.minimum(phase, b.sub(mirror, phase))
    return Tap(clamped(b, position, size), weight)


def pixel_rows(b: Builder, x: Value) -> Value:
    """[batch, channels, *spatial] as [pixels, channels], so that one index reads every channel."""
    batch, channels = x.shape[:2]
    plane = dims.product(x.shape[2:])
    if x.rank > 4:
        x = reshape_to(b, x, [batch, channels, plane])
    return reshape_to(b, b.transpose(x, perm=(0, *range(2, x.rank), 1)), [batch * plane, channels])


def weighted_pixels(
    b: Builder, rows: Value, images: Value, sizes: Sequence[Dim], taps: Sequence[Sequence[Tap]]
) -> Iterator[Value]:
    """For each choice of one tap on every axis, those pixels times their weights: [..., channels].

    `images` and the taps broadcast together.
    """
    first = b.mul(b.cast(images, dtype=INT32), dims.product(sizes))
    offsets = [
        [_scaled(b, b.cast(tap.position, dtype=INT32), dims.product(sizes[axis + 1 :])) for tap in along]
        for axis, along in enumerate(taps)
    ]
    offsets[0] = [b.add(offset, first) for offset in offsets[0]]
    for parts, chosen in zip(itertools.product(*offsets), itertools.product(*taps), strict=True):
        pixels = b.gather(rows, functools.reduce(b.add, parts), axis=0)
        if weights := [tap.weight for tap in chosen if tap.weight is not None]:
            weight = b.cast(functools.reduce(b.mul, weights), dtype=rows.dtype)
            pixels = b.mul(pixels, b.unsqueeze(weight, axes=[-1]))
        yield pixels


def _scaled(b: Builder, index: Value, stride: Dim) -> Value:
    return index if stride == 1 else b.mul(index, stride)


def sample(
    b: Builder, x: Value, coordinates: Sequence[Value], mode: str, padding: str, align_corners: bool = False
) -> Value:
    """[batch, channels, points], from each spatial axis's coordinates [batch, points] in pixels."""
    sizes = x.shape[2:]
    taps = [axis_taps(b, *axis, mode, padding, align_corners) for axis in zip(coordinates, sizes, strict=True)]
    images = b.unsqueeze(b.range(0, x.shape[0], 1), axes=[1])
    total = functools.reduce(b.add, weighted_pixels(b, pixel_rows(b, x), images, sizes, taps))
    return b.transpose(total, perm=(0, 2, 1))
