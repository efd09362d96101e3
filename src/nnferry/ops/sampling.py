"""Sampling [batch, channels, *spatial] at positions that are data."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnferry.ir import INT32, Builder, Dim, TensorType, Value, dims, op, require
from nnferry.ir.types import same_size
from nnferry.ops.control import loop
from nnferry.ops.elementwise import FLOATS, INTEGERS, check_operands
from nnferry.ops.interpolation import Tap, clamped, pixel_rows, precise, sample, weighted_pixels
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis

_UNROLLED_SAMPLES = 4


@op("grid_sample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool) -> TensorType:
    """As ONNX's GridSample: the grid is [batch, *result spatial, axes], with the last axis's coordinate first."""
    check_operands(FLOATS, x, grid)
    require(mode in ("nearest", "linear", "cubic"), f"unknown mode {mode!r}")
    require(padding in ("zeros", "border", "reflection"), f"unknown padding {padding!r}")
    require(x.rank >= 3 and grid.rank == x.rank, f"a grid {grid.type} cannot sample {x.type}")
    same_size(grid.shape[-1], x.rank - 2, "the grid's coordinates and the data's spatial axes")
    batch = same_size(x.shape[0], grid.shape[0], "the batch sizes")
    return TensorType(x.dtype, (batch, x.shape[1], *grid.shape[1:-1]))


@grid_sample.expansion
def _(b: Builder, x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool) -> Value:
    batch, *spatial, count = grid.shape
    points = reshape_to(b, precise(b, grid), [batch, dims.product(spatial), count])
    coordinates = []
    for axis, size in enumerate(x.shape[2:]):
        place = b.add(b.gather(points, x.rank - 3 - axis, axis=2), 1)
        coordinates.append(b.mul(b.mul(place, size - 1) if align_corners else b.sub(b.mul(place, size), 1), 0.5))
    return reshape_to(b, sample(b, x, coordinates, mode, padding, align_corners), [batch, x.shape[1], *spatial])


@op("roi_align", index_operands=(2,))
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str = "avg",
) -> TensorType:
    """As ONNX's RoiAlign. `aligned` is half_pixel; a `sampling_ratio` of 0 adapts to each box."""
    check_operands(FLOATS, x, boxes)
    check_operands(INTEGERS, images)
    require(mode in ("avg", "max") and sampling_ratio >= 0, f"unknown mode {mode!r} or sampling ratio {sampling_ratio}")
    require(
        (x.rank, boxes.rank, images.rank) == (4, 2, 1) and min(size) > 0, f"cannot pool boxes {boxes.type} of {x.type}"
    )
    require(sampling_ratio < 2**15, f"a sampling ratio of {sampling_ratio} is beyond the limit of 2^15")
    same_size(boxes.shape[1], 4, "a box's coordinates")
    return TensorType(x.dtype, (same_size(boxes.shape[0], images.shape[0], "the numbers of boxes"), x.shape[1], *size))


class _Bins:
    """How every box is cut into bins along one axis. Its values are [boxes, 1, 1], or have the bins on that axis."""

    def __init__(
        self, b: Builder, corners: Value, axis: int, size: Dim, count: int, sampling_ratio: int, aligned: bool
    ) -> None:
        start, end = (slice_axis(b, corners, 2, column, column + 1) for column in (1 - axis, 3 - axis))
        self.size = size
        self.width = b.div(b.sub(end, start) if aligned else b.maximum(b.sub(end, start), 1), count)
        bins = np.arange(count, dtype=corners.dtype).reshape((-1, 1) if axis == 0 else (1, -1))
        self.starts = b.add(start, b.mul(self.width, bins))
        self.samples = b.value(sampling_ratio, corners.dtype) if sampling_ratio else b.ceil(self.width)
        # The 1 also serves where there is no box.
        self.most_samples = b.cast(
            b.reshape(b.reduce_max(b.concat(b.flatten(self.samples), [1], axis=0), axes=[0]), []), dtype=INT32
        )

    def taps(self, b: Builder, number: Value, mode: str) -> list[Tap]:
        """The neighbours of each bin's sample of this number. A box with fewer samples repeats its last one."""
        number = b.cast(number, dtype=self.width.dtype)
        samples = b.maximum(self.samples, 1)
        offset = b.add(b.minimum(number, b.sub(samples, 1)), 0.5)
        place = b.add(self.starts, b.div(b.mul(offset, self.width), samples))
        if mode == "avg":
            share = b.div(b.clip(b.sub(self.samples, number), low=0.0, high=1.0), samples)
        else:
            share = b.clip(self.samples, low=0.0, high=1.0)
        is_outside = b.greater(b.maximum(b.sub(-1, place), b.sub(place, self.size)), 0)
        share = b.mul(b.sub(1, b.cast(is_outside, dtype=place.dtype)), share)
        place = clamped(b, place, self.size)
        below = b.floor(place)
        upper = b.mul(b.sub(place, below), share)
        return [Tap(below, b.sub(share, upper)), Tap(clamped(b, b.add(below, 1), self.size), upper)]


@roi_align.expansion
def _(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
) -> Value:
    """One sample of every bin at a time, so that memory follows the result. "max" takes the largest weighted tap."""
    offset = 0.5 if aligned else 0.0
    corners = b.unsqueeze(b.sub(b.mul(precise(b, boxes), spatial_scale), offset), axes=[1])
    down, across = (_Bins(b, corners, axis, x.shape[2 + axis], size[axis], sampling_ratio, aligned) for axis in (0, 1))
    rows = pixel_rows(b, x)
    images = b.unsqueeze(b.cast(images, dtype=INT32), axes=[1, 2])
    if down.most_samples.is_constant and across.most_samples.is_constant:
        count = down.most_samples.scalar() * across.most_samples.scalar()
        require(0 < count < 2**31, "a bin needs 2^31 samples or more")
    trips = b.mul(down.most_samples, across.most_samples)

    def combined(b: Builder, number: Value, earlier: list[Value]) -> Value:
        row = b.floor_div(number, across.most_samples)
        taps = [down.taps(b, row, mode), across.taps(b, b.sub(number, b.mul(row, across.most_samples)), mode)]
        terms = weighted_pixels(b, rows, images, x.shape[2:], taps)
        return functools.reduce(b.add if mode == "avg" else b.maximum, terms, *earlier)

    def step(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        following = b.add(carried[0], 1)
        return b.greater(trips, following), [following, combined(b, carried[0], carried[1:])]

    if trips.is_constant and trips.scalar() <= _UNROLLED_SAMPLES:
        totals: list[Value] = []
        for number in range(trips.scalar()):
            totals = [combined(b, b.value(number, INT32), totals)]
    else:
        start = b.broadcast_to(b.value(0 if mode == "avg" else -math.inf, x.dtype), [boxes.shape[0], *size, x.shape[1]])
        totals = loop(b, True, [b.value(0, INT32), start], step)[1:]
    return b.transpose(totals[0], perm=(0, 3, 1, 2))
