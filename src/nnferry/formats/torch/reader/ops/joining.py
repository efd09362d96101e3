"""Joining, splitting, repeating and padding."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.indexing import narrow, select, slice_tensor
from nnferry.formats.torch.reader.ops.movement import atleast_3d
from nnferry.formats.torch.reader.overloads import Ints, Scalar, Size, Sizes, Tensors
from nnferry.formats.torch.reader.promotion import as_type, filled, promote
from nnferry.formats.torch.reader.table import add_sizes, as_size, at_least_1d, aten, axes_of, axis_of, static
from nnferry.formats.torch.reader.values import DynamicList
from nnferry.ir import INT64, Builder, Dim, Sym, Value, constant, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import move_axis, reshape_to, stack, with_rank
from nnferry.ops.slicing import flip, pad_or_crop, slice_axis

_MOST_PARTS = 10_000
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("cat", "concat", "concatenate")
def cat(b: Builder, tensors: Tensors, dim: int = 0) -> Value:
    require(tensors, f"{b.source}: there is nothing to join")
    parts = promote(b, *tensors)
    parts = [x for x in parts if x.shape != (0,)] or parts[:1]  # an empty vector goes with any shape
    axis = axis_of(parts[0], dim)
    return b.concat(*([x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts[:1]), axis=axis)


@aten("stack")
def stack_tensors(b: Builder, tensors: Tensors, dim: int = 0) -> Value:
    require(tensors, f"{b.source}: there is nothing to stack")
    return stack(b, promote(b, *tensors), dim)


@aten("stack")
def stack_dynamic_list(b: Builder, tensors: DynamicList, dim: int = 0) -> Value:
    return move_axis(b, slice_axis(b, tensors.rows, 0, 1), 0, axis_of(tensors.rows, dim))


@aten("cat", "concat", "concatenate")
def cat_dynamic_list(b: Builder, tensors: DynamicList, dim: int = 0) -> Value:
    axis = normalize_axis(dim, tensors.rows.rank - 1)
    x = stack_dynamic_list(b, tensors, axis)
    return reshape_to(b, x, [*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])


@aten("hstack")
def hstack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [at_least_1d(b, x) for x in tensors], int(any(x.rank > 1 for x in tensors)))


@aten("vstack", "row_stack")
def vstack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [with_rank(b, x, 2) for x in tensors])


@aten("dstack")
def dstack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [atleast_3d(b, x) for x in tensors], 2)


@aten("column_stack")
def column_stack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [b.unsqueeze(x, axes=range(x.rank, 2)) for x in tensors], 1)


def _part_count(count: Dim) -> int:
    if static(count, "the number of parts") > _MOST_PARTS:
        raise UnsupportedError(f"a tensor cannot be split into more than {_MOST_PARTS} parts")
    return static(count, "the number of parts")


@aten("split", "unsafe_split", memory="view")
@aten("split_copy")
def split(b: Builder, x: Value, split_size: Size, dim: int = 0) -> list[Value]:
    size = x.shape[normalize_axis(dim, x.rank)]
    if size == 0:
        return [x]
    require(not isinstance(split_size, int) or split_size > 0, "parts must have a positive size")
    if isinstance(split_size, Value):
        raise UnsupportedError("the number of parts must be static")
    exact = dims.exact_quotient(size, split_size)
    count = _part_count(dims.ceil_div(size, split_size) if exact is None else exact)
    return split_with_sizes(b, x, [*[split_size] * (count - 1), size - (count - 1) * split_size], dim)


@aten("split", "split_with_sizes", "unsafe_split_with_sizes", memory="view")
@aten("split_with_sizes_copy")
def split_with_sizes(b: Builder, x: Value, split_sizes: Sizes, dim: int = 0) -> list[Value]:
    if all(isinstance(size, int) and size > 0 for size in split_sizes):
        return b.emit("split", x, axis=dim, sizes=split_sizes)
    starts = itertools.accumulate([0, *split_sizes], functools.partial(add_sizes, b))
    return [narrow(b, x, dim, start, size) for start, size in zip(starts, split_sizes, strict=False)]


@aten("chunk", "unsafe_chunk", memory="view")
def chunk(b: Builder, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    require(chunks > 0, "needs at least one chunk")
    size = x.shape[normalize_axis(dim, x.rank)]
    each = dims.ceil_div(size, chunks)
    if isinstance(size, int) and size:
        return split(b, x, each, dim)
    return [slice_tensor(b, x, dim, index * each, (index + 1) * each) for index in range(_part_count(chunks))]


@aten("tensor_split", memory="view")
def split_evenly(b: Builder, x: Value, sections: int, dim: int = 0) -> list[Value]:
    require(sections > 0, "needs at least one section")
    size = x.shape[normalize_axis(dim, x.rank)]
    ends = [size // sections * i + dims.minimum(size % sections, i) for i in range(1, _part_count(sections))]
    return split_at(b, x, ends, dim)


@aten("tensor_split", memory="view")
def split_at(b: Builder, x: Value, indices: Sizes, dim: int = 0) -> list[Value]:
    return [slice_tensor(b, x, dim, start, end) for start, end in itertools.pairwise([None, *indices, None])]


@aten("tensor_split", memory="view")
def split_by_tensor(b: Builder, x: Value, where: Value, dim: int = 0) -> list[Value]:
    if not where.rank:
        return split_evenly(b, x, static(as_size(b, where), "the number of parts"), dim)
    return split_at(b, x, [as_size(b, select(b, where, 0, i)) for i in range(_part_count(where.size))], dim)


@aten("unbind", memory="view")
@aten("unbind_copy")
def unbind(b: Builder, x: Value, dim: int = 0) -> list[Value] | DynamicList:
    axis = normalize_axis(dim, x.rank)
    if isinstance(x.shape[axis], Sym):
        rows = move_axis(b, x, axis, 0)
        return DynamicList(b.concat(filled(b, [1, *rows.shape[1:]], 0, x.dtype), rows, axis=0))
    return [select(b, x, axis, index) for index in range(_part_count(x.shape[axis]))]


@aten("repeat", "tile", memory="dense")
def repeat(b: Builder, x: Value, repeats: Sizes) -> Value:
    return b.tile(with_rank(b, x, len(repeats)), b.value([*[1] * (x.rank - len(repeats)), *repeats], INT64))


@aten("repeat_interleave")
def repeat_interleave(
    b: Builder, x: Value, repeats: Size | Value, dim: int | None = None, *, output_size: Size | None = None
) -> Value:
    x, axis = (b.flatten(x), 0) if dim is None else (x, normalize_axis(dim, x.rank))
    if isinstance(repeats, Value) and repeats.size != 1:
        return b.gather(x, repeated_positions(b, repeats, output_size=output_size), axis=axis)
    count = as_size(b, repeats) if isinstance(repeats, Value) else repeats
    copies = b.tile(b.unsqueeze(x, axes=[axis + 1]), [*[1] * (axis + 1), count, *[1] * (x.rank - axis - 1)])
    return reshape_to(b, copies, [*x.shape[:axis], x.shape[axis] * copies.shape[axis + 1], *x.shape[axis + 1 :]])


@aten("repeat_interleave")
def repeated_positions(b: Builder, repeats: Value, *, output_size: Size | None = None) -> Value:
    if (
        repeats.is_constant
        and repeats.rank == 1
        and 0 <= repeats.array().min(initial=0) <= repeats.array().sum() < 1 << 24
    ):
        return constant(np.repeat(np.arange(len(repeats.array())), repeats.array()), repeats.dtype)
    ends = b.cumsum(b.cast(repeats, dtype=INT64), axis=0)
    total = b.value(output_size, INT64) if output_size is not None else b.reshape(slice_axis(b, ends, 0, -1), [])
    passed = b.greater_equal(b.unsqueeze(b.range(0, total, 1), axes=[1]), ends)
    return b.squeeze(b.reduce_sum(b.cast(passed, dtype=repeats.dtype), axes=[1]), axes=[1])


@aten("flip")
def flip_axes(b: Builder, x: Value, axes: Ints) -> Value:
    return flip(b, x, axes_of(x, axes)) if axes and x.rank else x


@aten("fliplr")
def fliplr(b: Builder, x: Value) -> Value:
    return flip(b, x, [1])


@aten("flipud")
def flipud(b: Builder, x: Value) -> Value:
    return flip(b, x, [0])


@aten("rot90")
def rot90(b: Builder, x: Value, k: int = 1, axes: Ints = (0, 1)) -> Value:
    require(len(axes) == 2, "rotates in the plane of two axes")
    first, second = (normalize_axis(axis, x.rank) for axis in axes)
    x = flip_axes(b, x, [[], [second], [first, second], [first]][k % 4])
    swap = {first: second, second: first} if k % 2 else {}
    return b.transpose(x, perm=[swap.get(axis, axis) for axis in range(x.rank)])


@aten("roll")
def roll(b: Builder, x: Value, shifts: Sizes, axes: Ints = ()) -> Value:
    if not axes:
        return reshape_to(b, roll(b, b.flatten(x), shifts, [0]), x.shape)
    require(len(shifts) == len(axes), "needs one shift for each axis")
    for shift, dim in zip(shifts, axes, strict=True):
        axis = normalize_axis(dim, x.rank)
        size = x.shape[axis]
        if isinstance(shift, int) and isinstance(size, int):
            cut = -shift % max(size, 1)
            x = b.concat(slice_axis(b, x, axis, cut), slice_axis(b, x, axis, 0, cut), axis=axis) if cut else x
        else:
            x = b.gather(x, b.mod(b.sub(b.range(0, size, 1), b.value(shift, INT64)), size), axis=axis)
    return x


@aten("pad")
def pad(b: Builder, x: Value, pad: Sizes, mode: str = "constant", value: Scalar | None = None) -> Value:
    require(mode in _PAD_MODES and len(pad) % 2 == 0 and len(pad) <= 2 * x.rank, f"cannot pad {x.type} this way")
    unpadded = [0] * (x.rank - len(pad) // 2)
    amounts = b.value([*unpadded, *pad[-2::-2], *unpadded, *pad[::-2]], INT64)
    if mode in ("constant", "circular"):
        fill = None if value is None or value == 0 else as_type(b, value, x.dtype)
        return pad_or_crop(b, x, amounts, fill, _PAD_MODES[mode])
    # A reflection may reach into what a negative amount crops from the other end.
    return pad_or_crop(b, b.pad(x, b.maximum(amounts, 0), mode=_PAD_MODES[mode]), b.minimum(amounts, 0))


@aten("constant_pad_nd")
def constant_pad(b: Builder, x: Value, amounts: Sizes, value: Scalar = 0) -> Value:
    return pad(b, x, amounts, "constant", value)


def _padding(mode: str, *names: str) -> None:
    @aten(*names)
    def padding(b: Builder, x: Value, amounts: Sizes) -> Value:
        return pad(b, x, amounts, mode)


_padding("reflect", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
_padding("replicate", "replication_pad1d", "replication_pad2d", "replication_pad3d")
_padding("circular", "_pad_circular")
