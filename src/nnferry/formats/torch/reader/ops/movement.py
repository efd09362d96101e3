"""Views that rearrange a tensor's axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Ints, Scalar, Size, Sizes, Tensors
from nnferry.formats.torch.reader.promotion import filled
from nnferry.formats.torch.reader.table import at_least_1d, aten, axes_of, axis_of, reshape
from nnferry.formats.torch.reader.values import Number
from nnferry.formats.torch.reader.views import write_through
from nnferry.ir import INT64, Builder, Sym, Value, dims, require
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import along_axis, move_axis, reshape_to, stack, with_rank
from nnferry.ops.slicing import slice_axis


@aten("view", "_unsafe_view", memory="view")
@aten("reshape", memory="unviewable")
@aten("view_copy", memory="dense")
def view(b: Builder, x: Value, size: Any) -> Value:
    if not isinstance(size, list):
        raise UnsupportedError("reinterpreting a tensor's bits as another type is not supported")
    sizes = [each.value if isinstance(each, Number) else each for each in size]
    require(all(isinstance(each, int | Sym | Value) for each in sizes), f"{b.source}: a shape is a list of integers")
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
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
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
    return b.unsqueeze(with_rank(b, x, 2), axes=[2] * (x.rank < 3))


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
    x, sizes = with_rank(b, x, len(size)), []
    for have, wanted in zip(x.shape, size, strict=True):
        keeps = wanted == -1 or (isinstance(wanted, Value) and isinstance(have, int) and have != 1)
        sizes.append(
            have if keeps else b.where(b.less(wanted, 0), have, wanted) if isinstance(wanted, Value) else wanted
        )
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
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    return broadcast_tensors(
        b, [along_axis(b, b.flatten(x), axis, len(axes)) for x, axis in zip(tensors, axes, strict=True)]
    )


@aten("cartesian_prod", memory="dense")
def cartesian_prod(b: Builder, tensors: Tensors) -> Value:
    require(tensors, "needs at least one vector")
    return b.squeeze(stack(b, [b.flatten(x) for x in meshgrid(b, tensors)], 1), axes=[1] * (len(tensors) == 1))


@aten("unfold", memory="permuted")
@aten("unfold_copy", memory="dense")
def unfold(b: Builder, x: Value, dimension: int, size: int, step: int) -> Value:
    require(size > 0 and step > 0 and x.rank, "needs an axis, and a positive size and step")
    axis = axis_of(x, dimension)
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        whole = slice_axis(b, x, axis, 0, count * size)
        windows = reshape_to(b, whole, [*x.shape[:axis], count, size, *x.shape[axis + 1 :]])
    else:
        starts = b.unsqueeze(b.mul(b.range(0, count, 1), step), axes=[1])
        windows = b.gather(x, b.add(starts, b.range(0, size, 1)), axis=axis)
    return move_axis(b, windows, axis + 1, -1)


@aten("diagonal", memory="permuted")
@aten("diagonal_copy", memory="dense")
def diagonal(b: Builder, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = movedim(b, x, [dim1, dim2], [-2, -1])
    *outer, rows, columns = x.shape
    count = dims.maximum(dims.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    positions = b.add(b.mul(b.range(0, count, 1), columns + 1), offset if offset >= 0 else -offset * columns)
    return b.gather(reshape_to(b, x, [*outer, rows * columns]), positions, axis=-1)


@aten("diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return write_through(b, x, lambda b, x: diagonal(b, x, offset, dim1, dim2), source)


@aten("diag_embed")
def diag_embed(b: Builder, x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    require(x.rank, "needs at least one axis")
    side = x.shape[-1] + abs(offset)
    square = diagonal_scatter(b, filled(b, [*x.shape[:-1], side, side], 0, x.dtype), x, offset, -2, -1)
    return movedim(b, square, [-2, -1], [dim1, dim2])


@aten("diag")
def diag(b: Builder, x: Value, offset: int = 0) -> Value:
    return diag_embed(b, x, offset) if x.rank == 1 else diagonal(b, x, offset)


@aten("fill_diagonal")
def fill_diagonal(b: Builder, x: Value, fill_value: Scalar, wrap: bool = False) -> Value:
    if wrap or x.rank != 2:
        raise UnsupportedError("only the main diagonal of a matrix can be filled")
    return diagonal_scatter(b, x, filled(b, [dims.minimum(*x.shape)], fill_value, x.dtype))


@aten("as_strided", memory="permuted")
def as_strided(b: Builder, x: Value, size: Sizes, stride: Sizes, storage_offset: Size | None = None) -> Value:
    require(len(size) == len(stride), "needs one stride for each size")
    positions = b.value(storage_offset if storage_offset is not None else 0, INT64)
    for count, step in zip(size, stride, strict=True):
        positions = b.add(b.unsqueeze(positions, axes=[-1]), b.mul(b.range(0, b.value(count, INT64), 1), step))
    if positions.is_constant and positions.size == x.size and (np.diff(positions.array().ravel()) == 1).all():
        return reshape_to(b, x, positions.shape)
    return b.gather(b.flatten(x), positions, axis=0)
