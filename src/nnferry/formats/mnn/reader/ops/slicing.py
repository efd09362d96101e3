"""Slicing, splitting, reversing and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import Ints, first, known_int, known_ints
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow import indexing
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks
from nnferry.frontend.operands import are_static
from nnferry.ir import Builder, Dim, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to, size_entries
from nnferry.ops.slicing import flip, pad_or_crop, slice_axis


@reads("Slice")
def split(
    b: Builder, x: Value, lengths: Value | None, *, axis: int, slice_points: Ints, source_type: str, ctx: NodeContext
) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    count = ctx.output_count
    total = x.shape[axis]
    if source_type == "CAFFE":
        sizes = _sizes_between(slice_points, total, count)
    elif lengths is not None or len(slice_points) > 1:
        given = slice_points if lengths is None else size_entries(b.flatten(lengths), "the lengths")
        if None in given:
            assert lengths is not None
            return _split_at_run_time(b, x, axis, b.flatten(lengths), len(given))
        rest = total - sum(size for size in given if size != -1)
        sizes = [rest if size == -1 else size for size in given]
    elif source_type == "TORCH" and slice_points:
        sizes = [dims.minimum(slice_points[0], total - part * slice_points[0]) for part in range(count)]
    else:
        parts = slice_points[0] if slice_points and source_type == "TENSORFLOW" else count
        require(parts >= count, f"it cannot take {count} of {parts} parts")
        sizes = [total // parts] * count
    return split_sizes(b, x, axis, sizes)


def _sizes_between(cuts: Ints, total: Dim, count: int) -> list[Dim]:
    """Without cuts, the parts are equal."""
    if not cuts:
        return [total // count] * count
    require(len(cuts) == count - 1, f"its cuts do not give {count} parts")
    bounds: list[Dim] = [0, *cuts, total]
    return [end - start for start, end in itertools.pairwise(bounds)]


def split_sizes(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """Consecutive parts, which need not reach the end."""
    ends = list(itertools.accumulate(sizes))
    fits = not any(dims.surely_le(size, -1) for size in (*sizes, x.shape[axis] - sum(sizes)))
    require(fits, f"parts of {list(sizes)} do not fit axis {axis} of {x.type}")
    if len(sizes) > 1 and ends[-1] == x.shape[axis] and are_static(sizes):
        return b.emit("split", x, axis=axis, sizes=sizes)
    return [slice_axis(b, x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _split_at_run_time(b: Builder, x: Value, axis: int, lengths: Value, count: int) -> list[Value]:
    rest = b.sub(x.shape[axis], b.reduce_sum(b.maximum(lengths, 0), axes=[0]))
    ends = b.cumsum(b.where(b.less(lengths, 0), rest, lengths), axis=0)
    cuts: list[int | Value] = [0, *(b.gather(ends, part, axis=0) for part in range(count))]
    return [slice_axis(b, x, axis, start, end) for start, end in itertools.pairwise(cuts)]


@reads("Unpack", table="Axis")
def unpack(b: Builder, x: Value, *, axis: int, ctx: NodeContext) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    return [b.squeeze(part, axes=[axis]) for part in split_sizes(b, x, axis, [1] * ctx.output_count)]


@reads("SliceTf")
def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    begin = b.flatten(begin)
    if begin.is_constant and begin.size == x.rank and min(begin.elements(), default=0) < 0:
        starts = [start + (own if start < 0 else 0) for start, own in zip(begin.elements(), x.shape, strict=True)]
        begin = b.value(starts, begin.dtype)
    return indexing.sized_slice(b, x, begin, b.flatten(size))


@reads("StridedSlice", table="StridedSliceParam")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    fourth: Value | None,
    fifth: Value | None,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    from_type: int,
) -> Value:
    """From ONNX, the last inputs are axes and steps. From TensorFlow they are strides, and values to assign."""
    begin = b.flatten(begin)
    end = b.flatten(end)
    count = len(size_entries(begin, "the starts"))
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    require(from_type in (0, 1), f"the kind of slice {from_type} does not exist")
    if from_type == 1:
        if masks != SliceMasks():
            raise UnsupportedError("masks beside axes")
        axes = range(count) if fourth is None else known_ints(fourth, "axes")
        return b.slice(x, begin, end, axes=axes, steps=[1] * count if fifth is None else known_ints(fifth, "steps"))
    strides = b.value([1] * count) if fourth is None else b.flatten(fourth)
    if fifth is None:
        return indexing.strided_slice(b, x, begin, end, strides, masks)
    places = reshape_to(b, indexing.positions(b, x.size), x.shape)
    chosen = indexing.strided_slice(b, places, begin, end, strides, masks)
    updates = fifth if fifth.size == chosen.size else b.broadcast_to(fifth, chosen.shape)
    return reshape_to(b, b.scatter_nd(b.flatten(x), b.reshape(chosen, [-1, 1]), b.flatten(updates)), x.shape)


@reads("Crop")
def crop(b: Builder, x: Value, like: Value, *, axis: int, offset: Ints) -> Value:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    starts = offset if len(offset) > 1 else (offset or (0,)) * len(axes)
    require(like.rank == x.rank and len(starts) >= len(axes), f"it cannot crop {x.type} to {like.type}")
    for position, start in zip(axes, starts, strict=False):
        x = slice_axis(b, x, position, start, start + like.shape[position])
    return x


@reads("Padding", table="PadParam")
def pad(b: Builder, x: Value, amounts: Value, fill: Value | None, *, mode: str = "CONSTANT") -> Value:
    entries = indexing.entries(b, b.flatten(amounts), "the padding")
    require(len(entries) >= 2 * x.rank, f"{len(entries)} amounts cannot pad {x.type}")
    filler = None if fill is None or mode != "CONSTANT" or fill.size == 0 else b.cast(first(b, fill), dtype=x.dtype)
    return pad_or_crop(b, x, [*entries[: 2 * x.rank : 2], *entries[1 : 2 * x.rank : 2]], filler, mode.lower())


@reads("Reverse")
def reverse(b: Builder, x: Value, axis: Value) -> Value:
    return flip(b, x, [normalize_axis(known_int(axis, "an axis"), x.rank)])
