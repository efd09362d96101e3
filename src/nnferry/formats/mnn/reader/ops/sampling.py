"""Sampling images on grids and in boxes."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import as_int32, known_ints
from nnferry.formats.mnn.reader.table import channels_first, channels_last, reads
from nnferry.frontend.composites.rounding import round_half_away
from nnferry.ir import FLOAT32, Builder, Value, constant, require
from nnferry.ops.interpolation import sample
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.ops.slicing import slice_axis

_NOTHING = float(np.finfo(np.float32).min)


@reads("ROIAlign", table="RoiParameters", on_images=True)
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value | None,
    *,
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    pool_type: str,
) -> Value:
    if images is None:
        rows = b.reshape(boxes, [-1, 5])
        images = slice_axis(b, rows, 1, 0, 1)
        boxes = slice_axis(b, rows, 1, 1)
    boxes = b.reshape(boxes, [-1, 4])
    images = b.flatten(as_int32(b, images))
    align = functools.partial(b.roi_align, x, boxes, images, spatial_scale=spatial_scale, aligned=aligned)
    if pool_type == "AVEPOOL":
        return align(size=(pooled_height, pooled_width), sampling_ratio=max(sampling_ratio, 0))
    if sampling_ratio <= 0:
        raise UnsupportedError("the maximum of an adaptive number of samples")
    # The maximum is over interpolated samples, each of which is the average of a bin of its own.
    size = pooled_height * sampling_ratio, pooled_width * sampling_ratio
    samples = align(size=size, sampling_ratio=1)
    window = (sampling_ratio,) * 2
    return b.max_pool(samples, kernel=window, strides=window, dilations=(1, 1), pads=(0, 0, 0, 0))


@reads("ROIPooling", table="RoiParameters", ignores="samplingRatio aligned poolType", on_images=True)
def roi_pooling(
    b: Builder, x: Value, boxes: Value, *, pooled_width: int, pooled_height: int, spatial_scale: float
) -> Value:
    """The maximum over each bin's whole pixels, or 0 if it has none. Boxes are (image, left, top, right, bottom)."""
    fits = x.rank == 4 and x.is_float and boxes.is_float and min(pooled_width, pooled_height) > 0
    require(fits and max(pooled_width, pooled_height) < 2**12, f"it cannot pool {x.type} in {boxes.type}")
    images, corners = b.emit("split", b.reshape(boxes, [-1, 5]), axis=1, sizes=[1, 4])
    left, top, right, bottom = b.emit("split", round_half_away(b, b.mul(corners, spatial_scale)), axis=1, sizes=[1] * 4)
    pooled = b.gather(x, b.flatten(as_int32(b, images)), axis=0)
    for start, end, count in ((left, right, pooled_width), (top, bottom, pooled_height)):
        # Each round pools the last axis, and puts its bins ahead of the other spatial axis.
        extent = b.div(b.maximum(b.add(b.sub(end, start), 1), 1), count)
        edges = b.pad(b.cumsum(b.tile(extent, [1, count]), axis=1), [0, 1, 0, 0])
        low = b.floor(slice_axis(b, edges, 1, 0, -1))
        high = b.ceil(slice_axis(b, edges, 1, 1))
        low, high = (b.unsqueeze(b.add(start, edge), axes=[1, 3, 4]) for edge in (low, high))
        pixels = b.cast(b.range(0, pooled.shape[3], 1), dtype=FLOAT32)
        is_inside = b.logical_and(b.greater_equal(pixels, low), b.less(pixels, high))
        candidates = b.where(is_inside, b.unsqueeze(pooled, axes=[2]), _NOTHING)
        pooled = b.squeeze(b.reduce_max(candidates, axes=[4]), axes=[4])
    return b.where(b.greater(pooled, _NOTHING), pooled, 0)


@reads("CropAndResize")
def crop_and_resize(
    b: Builder, x: Value, boxes: Value, images: Value, size: Value, *, extrapolation_value: float, method: str
) -> Value:
    """x is channels-last. Boxes are (top, left, bottom, right), from 0 at the first pixel to 1 at the last."""
    counts = known_ints(size, "a size")
    fits = x.rank == 4 and boxes.is_float and len(counts) == 2 and 0 < min(counts) <= max(counts) < 2**16
    require(fits, f"it cannot crop {x.type} to {list(counts)}")
    top, left, bottom, right = b.emit("split", b.reshape(boxes, [-1, 4, 1]), axis=1, sizes=[1] * 4)
    places = []
    is_inside = b.value(True)
    for axis, start, end, count in ((1, top, bottom, counts[0]), (2, left, right, counts[1])):
        last = x.shape[axis] - 1
        steps = along_axis(b, constant(np.arange(count), FLOAT32), axis, 3)
        if count == 1:
            place = b.mul(b.mul(b.add(start, end), 0.5), last)
        else:
            place = b.add(b.mul(start, last), b.mul(steps, b.div(b.mul(b.sub(end, start), last), count - 1)))
        is_inside = b.logical_and(is_inside, b.logical_and(b.greater_equal(place, 0), b.less_equal(place, last)))
        place = b.broadcast_to(b.floor(b.add(place, 0.5)) if method == "NEAREST" else place, [top.shape[0], *counts])
        places.append(b.reshape(place, [-1, math.prod(counts)]))
    chosen = channels_first(b, b.gather(x, b.flatten(images), axis=0))
    points = sample(b, chosen, places, "nearest" if method == "NEAREST" else "linear", "border", align_corners=True)
    crops = reshape_to(b, channels_last(b, points), [top.shape[0], *counts, x.shape[3]])
    return b.where(b.unsqueeze(is_inside, axes=[3]), crops, extrapolation_value)


@reads("GridSample", on_images=True)
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    if padding_mode == "CUBE":
        raise UnsupportedError("a cube map")
    padding = {"ZEROS": "zeros", "CLAMP": "border", "REFLECTION": "reflection"}[padding_mode]
    method = "linear" if mode == "BILINEAR" else "nearest"
    return b.grid_sample(x, grid, mode=method, padding=padding, align_corners=align_corners)
