"""Pooling regions of interest, which are rows of (image, left, top, right, bottom).

One region at a time, as the masks of all of them together would not fit in memory. A bin without pixels gives 0.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.frontend.composites.rounding import round_half_away
from nnferry.ir import INT32, Array, Builder, Value, require
from nnferry.ops import loops
from nnferry.ops.movement import reshape_to


def max_roi_pool(b: Builder, x: Value, regions: Value, pooled_shape: Sequence[int], spatial_scale: float) -> Value:
    """Fast R-CNN's: the maximum of each bin's whole pixels."""
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, f"cannot pool to {list(pooled_shape)}")
    corners = round_half_away(b, b.mul(regions, spatial_scale))
    images = b.cast(b.gather(regions, 0, axis=1), dtype=INT32)

    def pool_last_axis(b: Builder, data: Value, first: Value, last: Value, bins: int) -> Value:
        """[channels, rows, columns] to [channels, bins, rows]."""
        width = b.div(b.maximum(b.add(b.sub(last, first), 1), 1), bins)
        index = b.unsqueeze(b.cast(b.range(0, bins, 1), dtype=x.dtype), axes=[1, 2])
        columns = b.sub(b.cast(b.range(0, data.shape[2], 1), dtype=x.dtype), first)
        start = b.floor(b.mul(index, width))
        end = b.ceil(b.mul(b.add(index, 1), width))
        inside = b.logical_and(b.greater_equal(columns, start), b.less(columns, end))
        return b.squeeze(b.reduce_max(b.where(inside, b.unsqueeze(data, axes=[1]), lowest), axes=[3]), axes=[3])

    def pool_region(b: Builder, index: Value, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        left, top, right, bottom = (b.gather(b.gather(corners, index, axis=0), i, axis=0) for i in range(1, 5))
        image = b.gather(x, b.gather(images, index, axis=0), axis=0)
        pooled = pool_last_axis(b, pool_last_axis(b, image, left, right, pooled_shape[1]), top, bottom, pooled_shape[0])
        return None, [], [b.where(b.greater(pooled, lowest), pooled, 0)]

    lowest = float(np.finfo(x.dtype).min)
    return loops.scan(b, regions.shape[0], [], pool_region)[1][0]


def position_sensitive_roi_pool(b: Builder, x: Value, regions: Value, bins: int, spatial_scale: float) -> Value:
    """R-FCN's: the mean of each bin's whole pixels, in channels of that bin's own."""
    batch, channels, height, width = x.shape
    maps = reshape_to(b, x, [batch, channels // bins**2, bins * bins, height, width])
    corners = b.mul(b.add(round_half_away(b, regions), [0, 0, 0, 1, 1]), spatial_scale)
    images = b.cast(b.gather(regions, 0, axis=1), dtype=INT32)
    rows, columns = np.indices((bins, bins), x.dtype).reshape(2, -1, 1, 1)

    def mean_weights(b: Builder, start: Value, end: Value, index: Array, pixels: Value) -> Value:
        """Along one axis, for every bin."""
        step = b.div(b.maximum(b.sub(end, start), 0.1), bins)
        low, high = (b.add(b.mul(step, edge), start) for edge in (index, index + 1))
        is_inside = b.logical_and(b.greater_equal(pixels, b.floor(low)), b.less(pixels, b.ceil(high)))
        inside = b.cast(is_inside, dtype=x.dtype)
        return b.div(inside, b.maximum(b.reduce_sum(inside, axes=[1, 2]), 1))

    def pool_region(b: Builder, index: Value, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        left, top, right, bottom = (b.gather(b.gather(corners, index, axis=0), i, axis=0) for i in range(1, 5))
        ys, xs = (b.cast(b.range(0, size, 1), dtype=x.dtype) for size in (height, width))
        vertical = mean_weights(b, top, bottom, rows, b.unsqueeze(ys, axes=[1]))
        weights = b.mul(vertical, mean_weights(b, left, right, columns, xs))
        image = b.gather(maps, b.gather(images, index, axis=0), axis=0)
        return None, [], [b.reshape(b.reduce_sum(b.mul(image, weights), axes=[2, 3]), [-1, bins, bins])]

    return loops.scan(b, regions.shape[0], [], pool_region)[1][0]
