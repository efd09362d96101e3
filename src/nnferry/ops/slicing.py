"""Taking part of a tensor along whole axes, and padding one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.ir import Array, AxisRule, Builder, Dim, Operand, TensorType, Value, dims, op, require
from nnferry.ops.elementwise import ANY, check_operands
from nnferry.ops.movement import entries_as_operands, size_entries

END = 2**31 - 1  # a bound past the end of any axis; -END is before the start of any
LONGEST_STEP = 2**30  # any longer one takes the same single element, and overflows int32 arithmetic on positions


def _clamped_bound(bound: Any, size: Dim, step: int) -> Dim | None:
    """The bound as a position from -1 (only with a negative step) to `size`, if its sign is known."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if isinstance(bound, int) and abs(bound) >= END:
        return high if bound > 0 else low
    if bound is not None and dims.surely_le(0, bound):
        return dims.minimum(bound, high)
    if bound is not None and dims.surely_le(bound, -1):
        return dims.maximum(bound + size, low)
    return None


def slice_extent(size: Dim, start: Any, end: Any, step: int) -> tuple[Dim, Dim] | None:
    """The first position taken and how many are, if the bounds (numbers, sizes or None) tell."""
    first = _clamped_bound(start, size, step)
    last = _clamped_bound(end, size, step)
    if first is None or last is None:
        return None
    span = dims.maximum(last - first if step > 0 else first - last, 0)
    return first, dims.minimum(span, 1) if abs(step) >= END else dims.ceil_div(span, abs(step))


def _extents(
    x: Value, starts: Value, ends: Value, axes: tuple[int, ...], steps: tuple[int, ...]
) -> list[tuple[Dim, Dim] | None]:
    require(len(steps) == len(axes) and 0 not in steps, f"needs one non-zero step for each of {len(axes)} axes")
    bounds = size_entries(starts, "the starts", len(axes)), size_entries(ends, "the ends", len(axes))
    return list(map(slice_extent, [x.shape[axis] for axis in axes], *bounds, steps))


@op("slice", axis_rule=AxisRule(), index_operands=(1, 2), moves_data=True)
def strided_slice(x: Value, starts: Value, ends: Value, *, axes: tuple[int, ...], steps: tuple[int, ...]) -> TensorType:
    """x[start:end:step] on each axis, exactly as in Python: negative bounds count from the end, and all clamp."""
    sizes = list(x.shape)
    for axis, extent in zip(axes, _extents(x, starts, ends, axes, steps), strict=True):
        sizes[axis] = dims.fresh() if extent is None else extent[1]
    return x.type.with_shape(sizes)


@strided_slice.reference
def _(x: Array, starts: Array, ends: Array, *, axes: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts.tolist(), ends.tolist(), steps, strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


@strided_slice.identity_when
def _(x: Value, starts: Value, ends: Value, *, axes: tuple[int, ...], steps: tuple[int, ...]) -> bool:
    return _extents(x, starts, ends, axes, steps) == [(0, x.shape[axis]) for axis in axes]


@strided_slice.expansion
def _(b: Builder, x: Value, starts: Value, ends: Value, *, axes: tuple[int, ...], steps: tuple[int, ...]) -> Value:
    for axis, start, end, step in zip(
        axes, entries_as_operands(b, starts), entries_as_operands(b, ends), steps, strict=True
    ):
        first, last = (clamp_bound(b, bound, x.shape[axis], step) for bound in (start, end))
        x = b.gather(x, b.range(first, last, step), axis=axis)
    return x


def clamp_bound(b: Builder, bound: int | Value, size: Dim, step: int) -> Value:
    """A slice's bound as an int64 position from -1 (only with a negative step) to `size`."""
    known = _clamped_bound(bound if isinstance(bound, int) else bound.elements()[0], size, step)
    if known is not None:
        return b.value(known)
    bound = b.cast(bound, dtype=np.dtype(np.int64))
    low, high = (0, size) if step > 0 else (-1, size - 1)
    return b.where(b.less(bound, 0), b.maximum(b.add(b.minimum(bound, 0), size), low), b.minimum(bound, high))


def slice_axis(
    b: Builder, x: Value, axis: int, start: Operand | None = None, end: Operand | None = None, step: int = 1
) -> Value:
    """x[start:end:step] along one axis; a bound may be None, a number, a symbolic size or a scalar value."""
    if start is None:
        start = 0 if step > 0 else -1
    if end is None:
        end = END if step > 0 else -END
    return b.slice(x, [start], [end], axes=[axis], steps=[step])


def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.slice(x, [-1] * len(axes), [-END] * len(axes), axes=axes, steps=[-1] * len(axes))


@op("split", axis_rule=AxisRule())
def split(x: Value, *, axis: int, sizes: tuple[int, ...]) -> list[TensorType]:
    """Consecutive parts of static sizes; dynamic ones are slices."""
    require(
        sizes and not dims.surely_different(sum(sizes), x.shape[axis]),
        f"parts of {list(sizes)} do not make {x.shape[axis]}",
    )
    return [x.type.with_shape([*x.shape[:axis], size, *x.shape[axis + 1 :]]) for size in sizes]


split.reference(lambda x, *, axis, sizes: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis))
split.identity_when(lambda x, *, axis, sizes: len(sizes) == 1)


@split.expansion
def _(b: Builder, x: Value, *, axis: int, sizes: tuple[int, ...]) -> list[Value]:
    return [
        slice_axis(b, x, axis, start, end) for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]


PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


@op("pad", axis_rule=AxisRule(per_axis=(1,)), index_operands=(1,))
def pad(x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant") -> TensorType:
    """`pads` holds every axis's start, then every axis's end, none negative. `fill` is a scalar, 0 if absent."""
    require(mode in PAD_MODES, f"unknown padding mode {mode!r}")
    entries = size_entries(pads, "the pads", 2 * x.rank)
    require(all(not isinstance(entry, int) or entry >= 0 for entry in entries), f"pads {entries} cannot be negative")
    if fill is not None:
        check_operands(ANY, x, fill)
        require(fill.rank == 0, "the fill value must be a scalar")
    ends = zip(x.shape, entries[: x.rank], entries[x.rank :], strict=True)
    return x.type.with_shape(dims.fresh() if lo is None or hi is None else lo + size + hi for size, lo, hi in ends)


@pad.reference
def _(x: Array, pads: Array, fill: Array | None, *, mode: Any) -> Array:
    options: dict[str, Any] = {"constant_values": fill} if mode == "constant" and fill is not None else {}
    return np.asarray(np.pad(x, pads.astype(np.int64).reshape(2, -1).T, mode, **options))


pad.identity_when(lambda x, pads, fill, *, mode: all(entry == 0 for entry in pads.elements()))


@pad.expansion
def _(b: Builder, x: Value, pads: Value, fill: Value | None, *, mode: str) -> Value:
    entries = entries_as_operands(b, b.cast(pads, dtype=np.dtype(np.int64)))
    for axis, (before, after) in enumerate(zip(entries[: x.rank], entries[x.rank :], strict=True)):
        if before == 0 and after == 0:
            continue
        if mode == "constant":
            filler = b.value(0, x.dtype) if fill is None else fill
            start, end = (
                [] if n == 0 else [b.broadcast_to(filler, [*x.shape[:axis], n, *x.shape[axis + 1 :]])]
                for n in (before, after)
            )
            x = b.concat(*start, x, *end, axis=axis)
        else:
            positions = b.range(b.neg(before), b.add(after, x.shape[axis]), 1)
            x = b.gather(x, _source_positions(b, positions, x.shape[axis], mode), axis=axis)
    return x


def _source_positions(b: Builder, positions: Value, size: Dim, mode: str) -> Value:
    if mode == "edge":
        return b.minimum(b.maximum(positions, 0), size - 1)
    if mode == "wrap":
        return b.mod(positions, size)
    period = 2 * size if mode == "symmetric" else dims.maximum(2 * size - 2, 1)
    phase = b.mod(positions, period)
    mirror = period - 1 if mode == "symmetric" else period
    return b.minimum(phase, b.sub(mirror, phase))


def prepend(b: Builder, x: Value, axis: int, fill: Operand) -> Value:
    """One more slice at the start of an axis."""
    pads = [0] * (2 * x.rank)
    pads[axis] = 1
    return b.pad(x, pads, fill)


def pad_or_crop(b: Builder, x: Value, pads: Operand, fill: Operand | None = None, mode: str = "constant") -> Value:
    """Pad, where negative entries crop. Modes that copy the data see it cropped."""
    pads = b.value(pads)
    entries = size_entries(pads, "the pads", 2 * x.rank)
    may_crop = [entry is None or not dims.surely_le(0, entry) for entry in entries]
    axes = [axis for axis in range(x.rank) if may_crop[axis] or may_crop[x.rank + axis]]
    if not axes:
        return b.pad(x, pads, fill, mode=mode)
    cuts = entries_as_operands(b, b.maximum(b.neg(pads), 0))
    added = b.maximum(pads, 0)

    def cropped(x: Value) -> Value:
        ends = [END if cuts[x.rank + axis] == 0 else b.sub(x.shape[axis], cuts[x.rank + axis]) for axis in axes]
        return b.slice(x, [cuts[axis] for axis in axes], ends, axes=axes, steps=[1] * len(axes))

    # A crop may reach past the data, into the other end's constant padding.
    return cropped(b.pad(x, added, fill)) if mode == "constant" else b.pad(cropped(x), added, fill, mode=mode)
