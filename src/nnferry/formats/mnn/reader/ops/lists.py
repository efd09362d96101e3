"""Tensor arrays: TensorFlow's lists and ONNX's sequences. Each operator takes a handle first and the contents last."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import checked_layout
from nnferry.formats.mnn.reader.operands import first, known_ints, static_size
from nnferry.formats.mnn.reader.ops.slicing import split_sizes
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.values import SourceValue, Tagged, TensorArray
from nnferry.frontend.composites.tensor_list import concat_rows, counts_up
from nnferry.ir import INT32, Builder, Value, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import move_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis

_MOST_LISTED = 4096
_HINTS = "dynamic_size identical_element_shapes element_shape keepdims"


def _position(b: Builder, index: Value, array: TensorArray) -> int | Value:
    require(index.dtype.kind == "i", f"an index cannot be {index.type}")
    index = first(b, index)
    if not index.is_constant:
        return b.where(b.less(index, 0), b.add(index, b.value(array.size, INT32)), index)
    number: int = index.scalar()
    if number >= 0:
        return number
    return number + array.size if isinstance(array.size, int) else b.add(b.value(array.size, INT32), number)


def _listed(array: TensorArray, position: int | Value, room: int = 0) -> list[Value | None] | None:
    """The elements, if they are held one by one and the position is known. It may lie `room` past the end."""
    if array.elements is None or not isinstance(position, int):
        return None
    require(0 <= position < len(array.elements) + room, f"the array has no element {position}")
    return list(array.elements)


@reads("TensorArray", ignores=_HINTS)
def create(
    b: Builder, count: Value, *, dynamic_size: bool, identical_element_shapes: bool, ctx: NodeContext
) -> list[Tagged]:
    require(count.dtype.kind == "i", f"a size cannot be {count.type}")
    count = first(b, count)
    size = count.elements()[0]
    is_short = isinstance(size, int) and size <= _MOST_LISTED
    elements = (None,) * size if is_short else None
    array = TensorArray(count if size is None else size, dynamic_size, elements, is_even=identical_element_shapes)
    return [Tagged(array, checked_layout(ctx.node.table.defaultDimentionFormat))] * 2


@reads("TensorArraySize", table="TensorArray", ignores=_HINTS)
def size(b: Builder, handle: SourceValue, array: TensorArray) -> Value:
    return b.flatten(b.value(array.size, INT32))


@reads("TensorArrayRead", table="TensorArray", ignores=_HINTS)
def read(b: Builder, handle: SourceValue, index: Value, array: TensorArray, *, ctx: NodeContext) -> Tagged:
    position = _position(b, index, array)
    elements = _listed(array, position)
    known = elements[position] if elements and isinstance(position, int) else None
    return Tagged(known or b.gather(array.stacked(b), position, axis=0), ctx.layout(2))


@reads("TensorArrayWrite", table="TensorArray", ignores=_HINTS)
def write(b: Builder, handle: SourceValue, index: Value, x: Value, array: TensorArray, *, ctx: NodeContext) -> Tagged:
    position = _position(b, index, array)
    room = _MOST_LISTED if array.grows else 0
    if (elements := _listed(array, position, room)) is not None and isinstance(position, int):
        elements += [None] * (position + 1 - len(elements))
        elements[position] = x
        return Tagged(array.listing(elements), ctx.layout(2))
    return Tagged(_scattered(b, array, b.value([position], INT32), b.unsqueeze(x, axes=[0])), ctx.layout(2))


@reads("TensorArrayScatter", table="TensorArray", ignores=_HINTS)
def scatter(
    b: Builder, handle: SourceValue, indices: Value, rows: Value, array: TensorArray, *, ctx: NodeContext
) -> Tagged:
    require(rows.rank > 0 and indices.rank == 1, f"it cannot put {rows.type} at {indices.type}")
    has_same_length = array.size == rows.shape[0] or (array.grows and array.size == 0)
    is_whole = counts_up(indices) and array.is_blank and has_same_length
    return Tagged(array.holding(rows) if is_whole else _scattered(b, array, indices, rows), ctx.layout(2))


def _scattered(b: Builder, array: TensorArray, indices: Value, updates: Value) -> TensorArray:
    rows = array.stacked(b, updates)
    if array.grows:
        missing = b.maximum(b.sub(b.add(b.reduce_max(indices, axes=[0]), 1), rows.shape[0]), 0)
        rows = b.concat(rows, b.broadcast_to(b.value(0, rows.dtype), [missing, *rows.shape[1:]]), axis=0)
    return array.holding(b.scatter_nd(rows, b.unsqueeze(indices, axes=[1]), updates))


@reads("TensorArrayGather", table="TensorArray", ignores=_HINTS)
def gather(b: Builder, handle: SourceValue, indices: Value, array: TensorArray, *, ctx: NodeContext) -> Tagged:
    return Tagged(b.gather(array.stacked(b), b.flatten(indices), axis=0), ctx.layout(2))


@reads("TensorArrayInsert", table="TensorArray", ignores=_HINTS)
def insert(b: Builder, handle: SourceValue, index: Value, x: Value, array: TensorArray, *, ctx: NodeContext) -> Tagged:
    position = _position(b, index, array)
    if (elements := _listed(array, position, 1)) is not None and isinstance(position, int):
        return Tagged(array.listing([*elements[:position], x, *elements[position:]]), ctx.layout(2))
    row = b.unsqueeze(x, axes=[0])
    rows = array.stacked(b, row)
    joined = b.concat(slice_axis(b, rows, 0, 0, position), row, slice_axis(b, rows, 0, position), axis=0)
    return Tagged(array.holding(reshape_to(b, joined, [rows.shape[0] + 1, *x.shape])), ctx.layout(2))


@reads("TensorArrayErase", table="TensorArray", ignores=_HINTS)
def erase(b: Builder, handle: SourceValue, index: Value, array: TensorArray, *, ctx: NodeContext) -> Tagged:
    position = _position(b, index, array)
    if (elements := _listed(array, position)) is not None and isinstance(position, int):
        return Tagged(array.listing(elements[:position] + elements[position + 1 :]), ctx.layout(2))
    rows = array.stacked(b)
    parts = slice_axis(b, rows, 0, 0, position), slice_axis(b, rows, 0, b.add(b.value(position), 1))
    return Tagged(array.holding(b.concat(*parts, axis=0)), ctx.layout(2))


@reads("TensorArraySplit", table="TensorArray", ignores=_HINTS)
def split(
    b: Builder,
    handle: SourceValue,
    x: Value,
    lengths: Value,
    array: TensorArray,
    *,
    axis: int,
    keepdims: bool,
    ctx: NodeContext,
) -> Tagged:
    axis = normalize_axis(axis, x.rank)
    sizes = known_ints(lengths, "lengths")
    if sizes == (1,) or (len(sizes) == 1 and not keepdims):
        rows = move_axis(b, x, axis, 0)
        return Tagged(array.holding(b.unsqueeze(rows, axes=[axis + 1]) if keepdims else rows), ctx.layout(1))
    if len(sizes) == 1:
        total = static_size(x.shape[axis], "number of parts")
        require(sizes[0] > 0 and total <= sizes[0] * _MOST_LISTED, f"it cannot make parts of {sizes[0]}")
        sizes = tuple(min(sizes[0], total - start) for start in range(0, total, sizes[0]))
    return Tagged(array.listing([*split_sizes(b, x, axis, sizes)]), ctx.layout(1))


@reads("TensorArrayConcat", table="TensorArray", ignores=_HINTS)
def concat(
    b: Builder, handle: SourceValue, array: TensorArray, *, axis: int, new_axis: bool, ctx: NodeContext
) -> Tagged:
    if array.elements and all(array.elements):
        parts = list(filter(None, array.elements))
        return Tagged(stack(b, parts, axis) if new_axis else b.concat(*parts, axis=axis), ctx.layout(1))
    rows = array.stacked(b)
    if new_axis:
        return Tagged(move_axis(b, rows, 0, normalize_axis(axis, rows.rank)), ctx.layout(1))
    if rows.rank == 1:
        raise UnsupportedError("scalars to join")
    return Tagged(concat_rows(b, rows, normalize_axis(axis, rows.rank - 1)), ctx.layout(1))
