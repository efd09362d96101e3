"""TensorFlow's conventions for slicing, gathering and resizing, which TFLite and MNN's TensorFlow ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.ir import FLOAT32, INT32, Builder, Dim, Operand, Value, dims, require
from nnferry.ir.types import normalize_axis, same_size
from nnferry.ops.elementwise import INTEGERS, check_operands
from nnferry.ops.movement import along_axis, move_axis, reshape_to, size_entries
from nnferry.ops.slicing import END
from nnferry.support.record import Record


def entries(b: Builder, vector: Value, what: str, count: int | None = None) -> list[Any]:
    """An integer vector's entries as operands: numbers or symbolic sizes where known, else scalar values."""
    known = size_entries(vector, what, count)
    return [b.gather(vector, index, axis=0) if entry is None else entry for index, entry in enumerate(known)]


class SliceMasks(Record):
    """Bit i of each mask applies to entry i of the bounds."""

    begin: int = 0  # start from the first element
    end: int = 0  # run to the last
    ellipsis: int = 0  # stand for all the axes that no other entry names
    new_axis: int = 0  # insert an axis of size 1
    shrink_axis: int = 0  # take one element and drop the axis


def strided_slice(b: Builder, x: Value, begin: Value, end: Value, strides: Value, masks: SliceMasks) -> Value:
    steps = size_entries(strides, "the strides")
    if not all(isinstance(step, int) for step in steps):
        raise UnsupportedError("a slice whose strides are computed at run time")
    starts = entries(b, begin, "the starts", len(steps))
    stops = entries(b, end, "the ends", len(steps))
    kinds = [_entry_kind(masks, index) for index in range(len(steps))]
    unnamed = x.rank - kinds.count("range") - kinds.count("shrink_axis")
    require(unnamed >= 0 and kinds.count("ellipsis") <= 1, f"a slice of {len(steps)} entries does not fit {x.type}")
    ranges: dict[int, tuple[Any, Any, int]] = {}
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for index, (kind, start, stop, step) in enumerate(zip(kinds, starts, stops, steps, strict=True)):
        if kind == "new_axis":
            added.append(axis - len(dropped) + len(added))
            continue
        if kind == "shrink_axis":
            ranges[axis] = (*_one_element(b, start, x.shape[axis]), 1)
            dropped.append(axis)
        elif kind == "range":
            if _has_bit(masks.begin, index):
                start = 0 if step > 0 else -1
            if _has_bit(masks.end, index):
                stop = END if step > 0 else -END
            ranges[axis] = start, stop, step
        axis += unnamed if kind == "ellipsis" else 1
    return b.unsqueeze(b.squeeze(_take_ranges(b, x, ranges), axes=dropped), axes=added)


def _entry_kind(masks: SliceMasks, index: int) -> str:
    if _has_bit(masks.ellipsis, index):
        return "ellipsis"
    if _has_bit(masks.new_axis, index):
        return "new_axis"
    return "shrink_axis" if _has_bit(masks.shrink_axis, index) else "range"


def _has_bit(mask: int, index: int) -> bool:
    return bool((mask >> index) & 1)


def _one_element(b: Builder, index: Dim | Value, size: Dim) -> tuple[Operand, Operand]:
    if isinstance(index, int):
        return index, END if index == -1 else index + 1
    index = b.value(index)
    position = b.where(b.less(index, 0), b.add(index, size), index)
    return position, b.add(position, 1)


def _take_ranges(b: Builder, x: Value, ranges: dict[int, tuple[Any, Any, int]]) -> Value:
    ranges = {axis: bounds for axis, bounds in ranges.items() if bounds != (0, END, 1)}
    if not ranges:
        return x
    starts, stops, steps = zip(*ranges.values(), strict=True)
    return b.slice(x, starts, stops, axes=list(ranges), steps=steps)


def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes the rest of its axis."""
    ranges = {}
    counts = size_entries(size, "the sizes", x.rank)
    for axis, (start, count) in enumerate(zip(entries(b, begin, "the starts", x.rank), counts, strict=True)):
        stop: Any = END
        if count != -1:
            length = b.cast(b.gather(size, axis, axis=0), dtype=begin.dtype)
            stop = b.where(b.less(length, 0), END, b.add(length, start))
            stop = stop.scalar() if stop.is_constant else stop
        fits = not any(isinstance(n, int) and (n < 0 or dims.surely_le(x.shape[axis] + 1, n)) for n in (start, stop))
        require(fits or stop == END, f"cannot take {count} elements from {start} on axis {axis} of {x.type}")
        ranges[axis] = start, stop, 1
    result = _take_ranges(b, x, ranges)
    if result.producer is not None and result is not x:  # a slice that runs past the end is an error, never shorter
        sizes = zip(counts, result.shape, strict=True)
        result.type = result.type.with_shape(n if isinstance(n, int) and n >= 0 else found for n, found in sizes)
    return result


def batched_gather(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """The first `batch_dims` axes of the data and of the indices go together."""
    axis = normalize_axis(axis, x.rank)
    if batch_dims < 0:
        batch_dims += indices.rank
    require(0 <= batch_dims <= min(axis, indices.rank), f"cannot gather on axis {axis} with {batch_dims} batch axes")
    if not batch_dims:
        return b.gather(x, indices, axis=axis)
    check_operands(INTEGERS, indices)
    batch = [same_size(*sizes, "the batch sizes") for sizes in zip(x.shape, indices.shape[:batch_dims], strict=False)]
    count = dims.product(batch)
    size = x.shape[axis]
    outer = axis - batch_dims
    rows = move_axis(b, x, axis, batch_dims)
    rows = reshape_to(b, rows, [count * size, *rows.shape[batch_dims + 1 :]])
    starts = reshape_to(b, b.mul(b.range(0, count, 1), size), [*batch, *[1] * (indices.rank - batch_dims)])
    taken = b.gather(rows, b.add(indices, b.cast(starts, dtype=indices.dtype)), axis=0)
    picked = range(batch_dims, indices.rank)
    rest = range(indices.rank, taken.rank)
    return b.transpose(taken, perm=[*range(batch_dims), *rest[:outer], *picked, *rest[outer:]])


def positions(b: Builder, count: Operand) -> Value:
    """0, 1, ... as int32, which every target holds."""
    return b.range(b.value(0, INT32), b.cast(b.value(count), dtype=INT32), 1)


def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, axis: int = -1) -> Value:
    """An index out of range, a negative one too, gives `off` throughout."""
    check_operands(INTEGERS, indices)
    axis = normalize_axis(axis, indices.rank + 1)
    classes = along_axis(b, positions(b, b.reshape(depth, [])), axis, indices.rank + 1)
    is_hot = b.equal(b.unsqueeze(b.cast(indices, dtype=INT32), axes=[axis]), classes)
    return b.cast(is_hot, dtype=on.dtype) if (on.scalar(), off.scalar()) == (1, 0) else b.where(is_hot, on, off)


def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """The older rule: a vector chooses between whole rows."""
    if condition.rank == 1 and x.rank > 1:
        condition = along_axis(b, condition, 0, x.rank)
    return b.where(condition, x, y)


def reverse_sequence(b: Builder, x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[i]` steps of each sequence i."""
    time_axis = normalize_axis(time_axis, x.rank)
    batch_axis = normalize_axis(batch_axis, x.rank)
    require(time_axis != batch_axis and lengths.rank == 1, f"lengths {lengths.type} do not fit {x.type}")
    if lengths.is_constant and all(length == x.shape[time_axis] for length in lengths.elements()):
        return b.slice(x, [-1], [-END], axes=[time_axis], steps=[-1])
    times = positions(b, x.shape[time_axis])
    ends = b.unsqueeze(b.cast(lengths, dtype=INT32), axes=[1])
    sources = b.where(b.less(times, ends), b.sub(b.sub(ends, 1), times), times)
    moved_time_axis = time_axis + 1 if time_axis < batch_axis else time_axis
    taken = batched_gather(b, move_axis(b, x, batch_axis, 0), sources, moved_time_axis, 1)
    return move_axis(b, taken, 0, batch_axis)


def pad_pairs(b: Builder, paddings: Value, rank: int) -> Value:
    """From one (before, after) row for each axis to the IR's order."""
    require(paddings.shape == (rank, 2), f"the paddings must have the shape [{rank}, 2], not {paddings.type}")
    return b.flatten(b.transpose(paddings, perm=(1, 0)))


def resize_images(
    b: Builder, x: Value, size: Value, mode: str, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """x is [batch, height, width, channels]. `mode` is nearest, linear or cubic; the last two give float32."""
    require(x.rank == 4, f"cannot resize {x.type}: images have rank 4")
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    wanted: Sequence[Any] = size_entries(size, "the size", 2)
    require(all(not isinstance(entry, int) or entry > 0 for entry in wanted), f"cannot resize to {wanted}")
    attrs: dict[str, Any] = {"coordinates": "align_corners" if align_corners else "asymmetric"}
    if half_pixel_centers:
        attrs = {"coordinates": "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"}
    if mode == "nearest" and align_corners:
        attrs["rounding"] = "round_prefer_ceil"
    if mode == "cubic" and half_pixel_centers:
        attrs |= {"cubic_a": -0.5, "exclude_outside": True}
    x = move_axis(b, x if mode == "nearest" else b.cast(x, dtype=FLOAT32), -1, 1)
    return move_axis(b, b.resize(x, size, axes=(2, 3), mode=mode, **attrs), 1, -1)
