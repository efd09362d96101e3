"""Slicing, splitting, reversing and padding."""

from __future__ import annotations

import functools
import itertools

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Ints, Scalar, Size, Sizes
from nnferry.formats.torch.reader.promotion import as_type, filled
from nnferry.formats.torch.reader.table import add_sizes, as_size, aten, axes_of, static
from nnferry.formats.torch.reader.values import DynamicList
from nnferry.frontend.operands import are_static, require_at
from nnferry.ir import INT64, Builder, Dim, Sym, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.indexing import wrap_indices
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import END, flip, pad_or_crop, slice_axis

_MOST_PARTS = 10_000
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _bound(bound: Size | None) -> Size | None:
    return max(-END, min(bound, END)) if isinstance(bound, int) else bound


@aten("slice", memory="view")
@aten("slice_copy")
def slice_tensor(
    b: Builder, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    if not isinstance(step, int):
        part = slice_tensor(b, x, dim, start, end)
        stride = b.maximum(b.value(step, INT64), 1)  # a branch that is not taken may still have its shapes worked out
        return b.gather(part, b.range(0, part.shape[normalize_axis(dim, x.rank)], stride), axis=dim)
    require_at(b, step > 0, "a slice's step must be positive")
    return slice_axis(b, x, normalize_axis(dim, x.rank), _bound(start), _bound(end), min(step, END))


def position(b: Builder, index: Size, size: Dim) -> Size:
    """An index that may count from the end, as one that does not."""
    if isinstance(index, int):
        return index if index >= 0 else index + size
    return index if isinstance(index, Sym) and dims.surely_le(0, index) else wrap_indices(b, b.value(index), size)


@aten("narrow", memory="view")
@aten("narrow_copy")
def narrow(b: Builder, x: Value, dim: int, start: Size | Value, length: Size) -> Value:
    axis = normalize_axis(dim, x.rank)
    first = position(b, as_size(b, start) if isinstance(start, Value) else start, x.shape[axis])
    part = slice_tensor(b, x, axis, first, add_sizes(b, first, length))
    if isinstance(length, Value) or part.shape[axis] == length:
        return part
    return b.reshape(part, [*x.shape[:axis], length, *x.shape[axis + 1 :]])  # the length is known, if the start is not


@aten("select", memory="view")
@aten("select_copy")
def select(b: Builder, x: Value, dim: int, index: Size) -> Value:
    axis = normalize_axis(dim, x.rank)
    return b.gather(x, b.value(position(b, index, x.shape[axis]), INT64), axis=axis)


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
    if are_static(split_sizes) and all(size > 0 for size in split_sizes):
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


@aten("pad", memory="suggested")
def pad(b: Builder, x: Value, pad: Sizes, mode: str = "constant", value: Scalar | None = None) -> Value:
    require(mode in _PAD_MODES and len(pad) % 2 == 0 and len(pad) <= 2 * x.rank, f"cannot pad {x.type} this way")
    unpadded = [0] * (x.rank - len(pad) // 2)
    # PyTorch lists a (before, after) pair for each axis, starting from the last.
    befores = reversed(pad[0::2])
    afters = reversed(pad[1::2])
    amounts = b.value([*unpadded, *befores, *unpadded, *afters], INT64)
    if mode in ("constant", "circular"):
        fill = None if value is None or value == 0 else as_type(b, value, x.dtype)
        return pad_or_crop(b, x, amounts, fill, _PAD_MODES[mode])
    # A reflection may reach into what a negative amount crops from the other end.
    return pad_or_crop(b, b.pad(x, b.maximum(amounts, 0), mode=_PAD_MODES[mode]), b.minimum(amounts, 0))


@aten("constant_pad_nd", memory="suggested")
def constant_pad(b: Builder, x: Value, amounts: Sizes, value: Scalar = 0) -> Value:
    return pad(b, x, amounts, "constant", value)


def _padding(mode: str, *names: str) -> None:
    @aten(*names)
    def padding(b: Builder, x: Value, amounts: Sizes) -> Value:
        return pad(b, x, amounts, mode)


_padding("reflect", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
_padding("replicate", "replication_pad1d", "replication_pad2d", "replication_pad3d")
_padding("circular", "_pad_circular")
