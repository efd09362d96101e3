"""Shapes, and the operators that reshape, transpose, broadcast, join or repeat whole tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Ints, Size, Sizes, Tensors
from nnferry.formats.torch.reader.promotion import promote
from nnferry.formats.torch.reader.table import (
    as_size,
    at_least_1d,
    aten,
    axes_of,
    axis_of,
    reshape,
)
from nnferry.formats.torch.reader.values import DynamicList, Number
from nnferry.frontend.composites.complex_numbers import Complex, real_part
from nnferry.frontend.composites.tensor_list import concat_rows
from nnferry.frontend.operands import require_at
from nnferry.ir import INT64, Builder, Dim, OpName, Sym, Value, constant, dims, require
from nnferry.ir.types import broadcast_shapes, normalize_axis
from nnferry.ops.movement import along_axis, move_axis, reshape_to, stack, with_rank
from nnferry.ops.slicing import slice_axis


@aten("view", "_unsafe_view", memory="view")
@aten("reshape", memory="unviewable")
@aten("view_copy", memory="dense")
def view(b: Builder, x: Value, size: Any) -> Value:
    if not isinstance(size, list):
        raise UnsupportedError("reinterpreting a tensor's bits as another type is not supported")
    sizes = [each.value if isinstance(each, Number) else each for each in size]
    require_at(b, all(isinstance(each, int | Sym | Value) for each in sizes), "a shape is a list of integers")
    return reshape(b, x, sizes)


@aten("view_as", memory="view")
@aten("reshape_as", memory="unviewable")
def view_as(b: Builder, x: Value, other: Value) -> Value:
    return reshape_to(b, x, other.shape)


@aten("alias", "detach", "data", "lift_fresh", memory="view")
def alias(b: Builder, x: Value) -> Value:
    return x


@aten("contiguous", memory="strided")
def contiguous(b: Builder, x: Value) -> Value:
    return x


@aten("flatten", "ravel", memory="unviewable")
def flatten(b: Builder, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    start = axis_of(x, start_dim)
    end = axis_of(x, end_dim) + 1
    return reshape_to(b, x, [*x.shape[:start], dims.product(x.shape[start:end]), *x.shape[end:]])


@aten("unflatten", memory="view")
def unflatten(b: Builder, x: Value, dim: int, sizes: Sizes) -> Value:
    axis = axis_of(x, dim)
    return reshape(b, x, [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]])


@aten("squeeze", memory="view")
@aten("squeeze_copy")
def squeeze(b: Builder, x: Value, dim: Ints | None = None) -> Value:
    axes = [] if dim == [] else axes_of(x, dim)
    for size in (x.shape[axis] for axis in axes):
        if isinstance(size, Sym) and not dims.surely_different(size, 1):
            if not all(symbol.name for symbol in dims.symbols_in(size)):
                raise UnsupportedError("the result's rank depends on a size that is known only at run time")
            b.note(f"squeeze keeps the axis of dynamic size {size}, also when that is 1 and PyTorch would drop it")
    return b.squeeze(x, axes=[axis for axis in axes if x.shape[axis] == 1])


@aten("unsqueeze", memory="view")
@aten("unsqueeze_copy")
def unsqueeze(b: Builder, x: Value, dim: int) -> Value:
    return b.unsqueeze(x, axes=[dim])


@aten("atleast_1d", memory="view")
def atleast_1d(b: Builder, x: Value) -> Value:
    return at_least_1d(b, x)


@aten("atleast_2d", memory="view")
def atleast_2d(b: Builder, x: Value) -> Value:
    return with_rank(b, x, 2)


@aten("atleast_3d", memory="view")
def atleast_3d(b: Builder, x: Value) -> Value:
    return x if x.rank >= 3 else b.unsqueeze(with_rank(b, x, 2), axes=[2])


@aten("permute", memory="permuted")
@aten("permute_copy", memory="dense")
def permute(b: Builder, x: Value, order: Ints) -> Value:
    return b.transpose(x, perm=[axis_of(x, dim) for dim in order])


@aten("transpose", "swapaxes", "swapdims", memory="permuted")
@aten("transpose_copy", memory="dense")
def transpose(b: Builder, x: Value, dim0: int, dim1: int) -> Value:
    swap = {axis_of(x, dim0): axis_of(x, dim1), axis_of(x, dim1): axis_of(x, dim0)}
    return b.transpose(x, perm=[swap.get(axis, axis) for axis in range(x.rank)])


@aten("t", "numpy_T", "matrix_H", memory="permuted")
@aten("t_copy", memory="dense")
def reverse_axes(b: Builder, x: Value) -> Value:
    return b.transpose(x, perm=range(x.rank)[::-1])


@aten("mT", memory="permuted")
def matrix_transpose(b: Builder, x: Value) -> Value:
    return transpose(b, x, -1, -2)


@aten("movedim", "moveaxis", memory="permuted")
def movedim(b: Builder, x: Value, source: Ints, destination: Ints) -> Value:
    require(len(source) == len(destination), "needs one destination for each source")
    moved = {axis_of(x, to): axis_of(x, dim) for dim, to in zip(source, destination, strict=True)}
    rest = [axis for axis in range(x.rank) if axis not in moved.values()]
    for to in sorted(moved) if x.rank else ():
        rest.insert(to, moved[to])
    return b.transpose(x, perm=rest)


@aten("expand", "broadcast_to", memory="view")
@aten("expand_copy", memory="dense")
def expand(b: Builder, x: Value, size: Sizes, implicit: bool = False) -> Value:
    require(len(size) >= x.rank, f"cannot expand {x.type} to {len(size)} axes")
    x = with_rank(b, x, len(size))
    sizes: list[Size] = []
    for have, wanted in zip(x.shape, size, strict=True):
        if not isinstance(wanted, Value):
            sizes.append(have if wanted == -1 else wanted)
        elif isinstance(have, int) and have != 1:  # only an axis of size 1 can grow
            sizes.append(have)
        else:
            sizes.append(b.where(b.less(wanted, 0), have, wanted))
    return x if tuple(sizes) == x.shape else b.broadcast_to(x, sizes)


@aten("expand_as", memory="view")
def expand_as(b: Builder, x: Value, other: Value) -> Value:
    return expand(b, x, other.shape)


@aten("broadcast_tensors", memory="shared")
def broadcast_tensors(b: Builder, tensors: Tensors) -> list[Value]:
    return [expand(b, x, broadcast_shapes(*(each.shape for each in tensors))) for x in tensors]


@aten("meshgrid", memory="shared")
def meshgrid(b: Builder, tensors: Tensors, *, indexing: str | None = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [along_axis(b, b.flatten(x), axis, len(axes)) for x, axis in zip(tensors, axes, strict=True)]
    return broadcast_tensors(b, lines)


@aten("cartesian_prod", memory="dense")
def cartesian_prod(b: Builder, tensors: Tensors) -> Value:
    require(tensors, "needs at least one vector")
    rows = stack(b, [b.flatten(x) for x in meshgrid(b, tensors)], 1)
    return b.squeeze(rows, axes=[1]) if len(tensors) == 1 else rows


@aten("size", "sym_size", "shape")
def size(b: Builder, x: Value | Complex, dim: int | None = None) -> Any:
    shape = real_part(x).shape
    return list(shape) if dim is None else shape[normalize_axis(dim, len(shape))]


@aten("len")
def length(b: Builder, x: Value) -> Any:
    return size(b, x, 0)


@aten("dim", "ndim")
def rank(b: Builder, x: Value | Complex) -> int:
    return real_part(x).rank


@aten("numel", "sym_numel")
def numel(b: Builder, x: Value | Complex) -> Dim:
    return real_part(x).size


@aten("_shape_as_tensor")
def shape_as_tensor(b: Builder, x: Value) -> Value:
    return b.shape(x)


@aten("cat", "concat", "concatenate")
def cat(b: Builder, tensors: Tensors, dim: int = 0) -> Value:
    require_at(b, tensors, "there is nothing to join")
    parts = promote(b, *tensors)
    parts = [x for x in parts if x.shape != (0,)] or parts[:1]  # an empty vector goes with any shape
    axis = axis_of(parts[0], dim)
    parts = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts[:1]
    return b.concat(*parts, axis=axis)


@aten("stack")
def stack_tensors(b: Builder, tensors: Tensors, dim: int = 0) -> Value:
    require_at(b, tensors, "there is nothing to stack")
    return stack(b, promote(b, *tensors), dim)


@aten("stack")
def stack_dynamic_list(b: Builder, tensors: DynamicList, dim: int = 0) -> Value:
    return move_axis(b, slice_axis(b, tensors.rows, 0, 1), 0, axis_of(tensors.rows, dim))


@aten("cat", "concat", "concatenate")
def cat_dynamic_list(b: Builder, tensors: DynamicList, dim: int = 0) -> Value:
    axis = normalize_axis(dim, tensors.rows.rank - 1)
    return concat_rows(b, slice_axis(b, tensors.rows, 0, 1), axis)


@aten("hstack")
def hstack(b: Builder, tensors: Tensors) -> Value:
    axis = 1 if any(x.rank > 1 for x in tensors) else 0
    return cat(b, [at_least_1d(b, x) for x in tensors], axis)


@aten("vstack", "row_stack")
def vstack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [with_rank(b, x, 2) for x in tensors])


@aten("dstack")
def dstack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [atleast_3d(b, x) for x in tensors], 2)


@aten("column_stack")
def column_stack(b: Builder, tensors: Tensors) -> Value:
    return cat(b, [b.unsqueeze(x, axes=range(x.rank, 2)) for x in tensors], 1)


@aten("repeat", "tile", memory="dense")
def repeat(b: Builder, x: Value, repeats: Sizes) -> Value:
    return b.tile(with_rank(b, x, len(repeats)), b.value([*[1] * (x.rank - len(repeats)), *repeats], INT64))


@aten("repeat_interleave")
def repeat_interleave(
    b: Builder, x: Value, repeats: Size | Value, dim: int | None = None, *, output_size: Size | None = None
) -> Value:
    if dim is None:
        x = b.flatten(x)
    axis = normalize_axis(dim or 0, x.rank)
    if isinstance(repeats, Value) and repeats.size != 1:
        return b.gather(x, repeated_positions(b, repeats, output_size=output_size), axis=axis)
    count = as_size(b, repeats) if isinstance(repeats, Value) else repeats
    copies = b.tile(b.unsqueeze(x, axes=[axis + 1]), [*[1] * (axis + 1), count, *[1] * (x.rank - axis - 1)])
    return reshape_to(b, copies, [*x.shape[:axis], x.shape[axis] * copies.shape[axis + 1], *x.shape[axis + 1 :]])


@aten("repeat_interleave")
def repeated_positions(b: Builder, repeats: Value, *, output_size: Size | None = None) -> Value:
    if repeats.is_constant and repeats.rank == 1:
        counts = repeats.array()
        if 0 <= counts.min(initial=0) <= counts.sum() < 1 << 24:
            return constant(np.repeat(np.arange(len(counts)), counts), repeats.dtype)
    ends = b.cumsum(b.cast(repeats, dtype=INT64), axis=0)
    total = b.value(output_size, INT64) if output_size is not None else b.reshape(slice_axis(b, ends, 0, -1), [])
    passed = b.greater_equal(b.unsqueeze(b.range(0, total, 1), axes=[1]), ends)
    return b.squeeze(b.reduce_sum(b.cast(passed, dtype=repeats.dtype), axes=[1]), axes=[1])


def _shuffle(name: str, op: OpName) -> None:
    @aten(name)
    def shuffle(b: Builder, x: Value, factor: int) -> Value:
        require(x.rank >= 3, f"{name} needs at least three axes, not {x.type}")
        images = reshape_to(b, x, [dims.product(x.shape[:-3]), *x.shape[-3:]])
        (y,) = b.apply(op, images, block=factor, depth_first=True)
        return reshape_to(b, y, [*x.shape[:-3], *y.shape[1:]])


_shuffle("pixel_shuffle", "depth_to_space")
_shuffle("pixel_unshuffle", "space_to_depth")


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(b: Builder, x: Value, groups: int) -> Value:
    require(x.rank >= 2 and groups > 0, f"cannot shuffle {x.type} in {groups} groups")
    grouped = reshape_to(b, x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return reshape_to(b, move_axis(b, grouped, 1, 2), x.shape)
