"""Exact steps from any pool towards an unpadded, undilated 2-D one.

Each gives None where it does not apply, so a target chains them in its own order:

    x, pool = node.input(0), Pool.of(node)
    return without_ceil_mode(b, x, pool) or without_pads(b, x, pool)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.ir import FLOAT32, Builder, Dim, DType, Node, OpName, Value, dims
from nnferry.ops.interpolation import is_inside
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.ops.windows import (
    Pads,
    Sizes,
    effective_dilations,
    explicit_pads,
    is_padded,
    pad_spatial,
    pads_of_axes,
    pads_with_unit_axis,
    static,
    tap_slices,
    window_counts,
    window_positions,
    window_span,
)
from nnferry.support.record import Record

_SMALL_PLANE = 1024  # up to here, one table of corrections is smaller than a second node


class Pool(Record):
    """The attributes of a channels-first `max_pool` or `average_pool` with no fused activation."""

    op: OpName
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Pads
    ceil_mode: bool = False
    count_pads: bool = False

    @staticmethod
    def of(node: Node) -> Pool:
        return Pool(node.op, **node.attrs)

    @property
    def is_max(self) -> bool:
        return self.op == "max_pool"

    def apply(self, b: Builder, x: Value, **changes: Any) -> Value:
        attrs = self._asdict() | changes
        del attrs["op"]
        if self.is_max:
            del attrs["count_pads"]
        return b.apply(self.op, x, **attrs)[0]

    def counts(self, sizes: Sequence[Dim]) -> list[Dim]:
        return window_counts(sizes, self.kernel, self.strides, self.dilations, self.pads, self.ceil_mode)

    def own_pads(self, sizes: Sequence[Dim]) -> list[Dim]:
        return explicit_pads(sizes, self.kernel, self.strides, self.dilations, self.pads)

    def reach(self, sizes: Sequence[Dim]) -> list[Dim]:
        """The pads that give the same windows without `ceil_mode`."""
        pads = self.own_pads(sizes)
        if self.ceil_mode and not isinstance(self.pads, str):
            for axis, (size, count, stride) in enumerate(zip(sizes, self.counts(sizes), self.strides, strict=True)):
                span = window_span(self.kernel[axis], self.dilations[axis])
                end = len(sizes) + axis
                needed = (count - 1) * stride + span - size - pads[axis]
                pads[end] = max(needed, 0) if isinstance(needed, int) else min(self.pads[end] + stride, span) - 1
        return pads


def lowest(dtype: DType) -> float:
    return -math.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


def as_float(b: Builder, x: Value, pool: Pool) -> Value | None:
    """Pool integers that float32 holds exactly as floats."""
    if x.is_float or x.dtype.itemsize > 2:
        return None
    y = pool.apply(b, b.cast(x, dtype=FLOAT32))
    return b.cast(b.maximum(y, lowest(x.dtype)) if is_padded(pool.pads) else y, dtype=x.dtype)


def as_2d(b: Builder, x: Value, pool: Pool) -> Value | None:
    """One spatial axis gains a height of 1. With three or more, the first is pooled apart: pools are separable."""
    if x.rank == 4:
        return None
    if x.rank == 3:
        window = {"kernel": (1, *pool.kernel), "strides": (1, *pool.strides), "dilations": (1, *pool.dilations)}
        y = pool.apply(b, b.unsqueeze(x, axes=[2]), pads=pads_with_unit_axis(pool.pads, 0), **window)
        return b.squeeze(y, axes=[2])
    batch, channels, depth, *plane = x.shape
    window = {"kernel": pool.kernel[1:], "strides": pool.strides[1:], "dilations": pool.dilations[1:]}
    y = pool.apply(b, reshape_to(b, x, [batch, channels * depth, *plane]), pads=pads_of_axes(pool.pads, 1), **window)
    plane = list(y.shape[2:])
    window = {"kernel": (pool.kernel[0], 1), "strides": (pool.strides[0], 1), "dilations": (pool.dilations[0], 1)}
    y = reshape_to(b, y, [batch, channels, depth, dims.product(plane)])
    y = pool.apply(b, y, pads=pads_with_unit_axis(pads_of_axes(pool.pads, 0, 1), 1), **window)
    return reshape_to(b, y, [*y.shape[:3], *plane])


def without_ceil_mode(b: Builder, x: Value, pool: Pool) -> Value | None:
    """More padding at the end, which is not counted."""
    if not pool.ceil_mode:
        return None
    if isinstance(pool.pads, str):
        return pool.apply(b, x, ceil_mode=False)
    reach = static(pool.reach(x.shape[2:]))
    counted = tuple(map(min, reach, pool.pads))
    if not pool.count_pads or counted == reach:
        return pool.apply(b, x, pads=reach, ceil_mode=False)
    beyond = tuple(total - part for total, part in zip(reach, counted, strict=True))
    return pool.apply(b, pad_spatial(b, x, counted), pads=beyond, ceil_mode=False, count_pads=False)


def without_pads(b: Builder, x: Value, pool: Pool) -> Value | None:
    """Pad first. An average then counts every zero, which a factor for each axis puts right."""
    if pool.ceil_mode:
        return without_ceil_mode(b, x, pool)
    if not is_padded(pool.pads):
        return None
    pads = pool.own_pads(x.shape[2:])
    padded = pad_spatial(b, x, pads, lowest(x.dtype) if pool.is_max else None)
    y = pool.apply(b, padded, pads=(0,) * len(pads), count_pads=False)
    if pool.is_max or pool.count_pads:
        return y
    factors = [
        along_axis(b, _correction(b, x, pool, axis, pads[axis]), 2 + axis, x.rank)
        for axis in range(len(pool.kernel))
        if pads[axis] != 0 or pads[len(pool.kernel) + axis] != 0
    ]
    if len(factors) > 1 and dims.surely_le(dims.product(y.shape[2:]), _SMALL_PLANE):
        factors = [functools.reduce(b.mul, factors)]
    return functools.reduce(b.mul, factors, y)


def _correction(b: Builder, x: Value, pool: Pool, axis: int, before: Dim) -> Value:
    """For each window along an axis, the kernel's size over the number of taps that lie in the data."""
    size = x.shape[2 + axis]
    count = pool.counts(x.shape[2:])[axis]
    kernel = pool.kernel[axis]
    positions = b.cast(
        window_positions(b, count, kernel, pool.strides[axis], pool.dilations[axis], before), dtype=FLOAT32
    )
    taps = b.squeeze(b.reduce_sum(is_inside(b, positions, size), axes=[1]), axes=[1])
    return b.cast(b.div(kernel, b.maximum(taps, 1)), dtype=x.dtype)


def without_dilations(b: Builder, x: Value, pool: Pool) -> Value | None:
    """A dilation means nothing on an axis where the kernel has one tap. Any other takes slices."""
    if max(pool.dilations) == 1:
        return None
    dilations = effective_dilations(pool.kernel, pool.dilations)
    return pool.apply(b, x, dilations=dilations) if max(dilations) == 1 else by_slices(b, x, pool)


def by_slices(b: Builder, x: Value, pool: Pool) -> Value:
    """A step towards no pool at all, for targets whose kernel is wrong: one slice for each tap of each axis."""
    if (unpadded := without_pads(b, x, pool)) is not None:
        return unpadded
    for axis, window in enumerate(zip(pool.kernel, pool.strides, pool.dilations, strict=True), 2):
        x = functools.reduce(b.maximum if pool.is_max else b.add, tap_slices(b, x, axis, *window))
    return x if pool.is_max else b.mul(x, 1 / math.prod(pool.kernel))
