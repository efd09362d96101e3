"""The geometry of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, Builder, Dim, Operand, ShapeError, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, pad_or_crop, slice_axis

SAME_UPPER = "same_upper"
SAME_LOWER = "same_lower"
MAX_SPAN = 1 << 24  # along one axis; several forms hold a table of this length
MAX_TAPS = 1 << 14  # along one axis, where each becomes a node

# Every spatial axis's start and then every end; or SAME_*, which stays symbolic so that it serves any size.
Pads = tuple[int, ...] | str
Sizes = tuple[int, ...]


def window_span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def check_window(
    count: int, kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> None:
    for what, values in (("kernel sizes", kernel), ("strides", strides), ("dilations", dilations)):
        if len(values) != count or not all(isinstance(value, int) and value > 0 for value in values):
            raise ShapeError(f"needs {count} positive {what}, not {list(values)}")
    for size, dilation in zip(static(kernel), dilations, strict=True):
        if (span := window_span(size, dilation)) > MAX_SPAN:
            raise UnsupportedError(f"a window spans {span} elements, and the limit is {MAX_SPAN}")
    require(pads in (SAME_UPPER, SAME_LOWER) or len(pads) == 2 * count, f"needs {2 * count} pads, not {pads}")


def explicit_pads(
    sizes: Sequence[Dim], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> list[Dim]:
    """Starts then ends. SAME gives symbolic amounts only where a dynamic size meets a stride above 1."""
    if not isinstance(pads, str):
        return list(pads)
    totals = [
        dims.maximum((dims.ceil_div(size, stride) - 1) * stride + window_span(k, dilation) - size, 0)
        for size, k, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    smaller = [total // 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return smaller + larger if pads == SAME_UPPER else larger + smaller


def window_counts(
    sizes: Sequence[Dim],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
    ceil_mode: bool = False,
) -> list[Dim]:
    """How many windows fit on each axis. `ceil_mode` adds a partial one, unless it would start in the end padding."""
    check_window(len(sizes), kernel, strides, dilations, pads)
    if isinstance(pads, str):
        return list(map(dims.ceil_div, sizes, strides))
    require(min(pads) >= 0, f"pads {list(pads)} cannot be negative")
    counts = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = window_span(kernel[axis], dilations[axis])
        before = pads[axis]
        after = pads[len(sizes) + axis]
        slack = min(after - span + stride - 1, -1) if ceil_mode else after - span
        count = (size + before + slack) // stride + 1
        require(
            not dims.surely_le(count, 0), f"a window of {span} does not fit in size {size} padded by {before + after}"
        )
        counts.append(count)
    return counts


def is_padded(pads: Pads) -> bool:
    return isinstance(pads, str) or any(pads)


def pads_of_axes(pads: Pads, start: int, stop: int | None = None) -> Pads:
    """The padding of a run of the spatial axes."""
    if isinstance(pads, str):
        return pads
    return pads[: len(pads) // 2][start:stop] + pads[len(pads) // 2 :][start:stop]


def pads_with_unit_axis(pads: Pads, position: int) -> Pads:
    """The padding of one axis, beside a new unpadded one at this position."""
    if isinstance(pads, str):
        return pads
    return (0, pads[0], 0, pads[1]) if position == 0 else (pads[0], 0, pads[1], 0)


def effective_dilations(kernel: Sequence[int], dilations: Sequence[int]) -> Sizes:
    return tuple(1 if size == 1 else dilation for size, dilation in zip(kernel, dilations, strict=True))


def pad_spatial(b: Builder, x: Value, pads: Sequence[Dim], fill: Operand | None = None) -> Value:
    """Pad the trailing axes: starts, then ends. Negative amounts crop."""
    count = len(pads) // 2
    others = [0] * (x.rank - count)
    amounts = [*others, *pads[:count], *others, *pads[count:]]
    if all(isinstance(amount, int) for amount in pads):
        cuts = [max(-amount, 0) for amount in amounts if isinstance(amount, int)]
        if axes := [axis for axis in range(x.rank) if cuts[axis] or cuts[x.rank + axis]]:
            starts = [cuts[axis] for axis in axes]
            ends = [-cuts[x.rank + axis] or END for axis in axes]
            x = b.slice(x, starts, ends, axes=axes, steps=[1] * len(axes))
        return b.pad(x, [dims.maximum(amount, 0) for amount in amounts], fill)
    return pad_or_crop(b, x, amounts, fill)


def pad_axis(b: Builder, x: Value, axis: int, before: Dim, after: Dim) -> Value:
    later = [0] * (x.rank - axis - 1)
    return pad_spatial(b, x, [before, *later, after, *later])


def tap_slices(b: Builder, x: Value, axis: int, kernel: int, stride: int = 1, dilation: int = 1) -> list[Value]:
    """For each position in an unpadded window, what it reads along one axis."""
    if kernel > MAX_TAPS:
        raise UnsupportedError(f"a window of {kernel} must be written out in steps, and the limit is {MAX_TAPS}")
    return [
        slice_axis(b, x, axis, tap * dilation, (tap + 1 - kernel) * dilation or None, stride) for tap in range(kernel)
    ]


def window_positions(b: Builder, count: Dim, kernel: int, stride: int, dilation: int, before: Dim = 0) -> Value:
    """[count, kernel]: where each window reads along an axis. Padding lies outside the axis."""
    starts = b.sub(b.mul(b.range(0, count, 1), stride), before)
    return b.add(b.unsqueeze(starts, axes=[1]), np.arange(kernel, dtype=np.int64) * dilation)


def stuff_zeros(b: Builder, x: Value, axis: int, stride: int) -> Value:
    """Put stride - 1 zeros after every element along an axis."""
    if stride == 1:
        return x
    rows = reshape_to(b, x, [dims.product(x.shape[: axis + 1]), 1, dims.product(x.shape[axis + 1 :])])
    shape = [*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]]
    return reshape_to(b, pad_axis(b, rows, 1, 0, stride - 1), shape)


def tap_views(x: Array, counts: Sequence[int], kernel: Sizes, strides: Sizes, dilations: Sizes) -> Iterator[Array]:
    """For each position in the window, in row-major order, a view of what it reads from the trailing axes."""
    for taps in itertools.product(*map(range, kernel)):
        index: list[Any] = [
            slice(tap * dilation, tap * dilation + count * stride, stride)
            for tap, count, stride, dilation in zip(taps, counts, strides, dilations, strict=True)
        ]
        yield x[(..., *index)]


def pad_array(x: Array, pads: Sequence[int], fill: float = 0) -> Array:
    """Pad the trailing axes: starts, then ends."""
    count = len(pads) // 2
    widths = [(0, 0)] * (x.ndim - count) + list(zip(pads[:count], pads[count:], strict=True))
    return np.pad(x, widths, constant_values=np.asarray(fill, x.dtype)) if any(pads) else x


def static(sizes: Sequence[Dim]) -> Sizes:
    """Sizes that were computed from static ones."""
    known = tuple(size for size in sizes if isinstance(size, int))
    assert len(known) == len(sizes), f"{sizes} are not static"
    return known


def widened(x: Array) -> Array:
    """Half precision is too coarse to sum in."""
    return x.astype(np.float32) if x.dtype == np.float16 else x
