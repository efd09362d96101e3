"""Reading elements by index, by mask or by strides, and one-hot encoding."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Indices, Scalar, Size, Sizes
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import at_least_1d, aten, axis_of
from nnferry.frontend.operands import require_at
from nnferry.ir import BOOL, INT64, Builder, Value, dims, require
from nnferry.ir.types import broadcast_shapes, normalize_axis
from nnferry.ops.indexing import wrap_indices
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import slice_axis


@aten("index_select")
def index_select(b: Builder, x: Value, dim: int, index: Value) -> Value:
    picked = b.gather(at_least_1d(b, x), b.flatten(index), axis=dim)
    return picked if x.rank else b.reshape(picked, [])


@aten("embedding", memory="dense")
def embedding(
    b: Builder, weight: Value, indices: Value, padding_idx: int = -1, scale_grad: bool = False, sparse: bool = False
) -> Value:
    require_at(b, indices.dtype.kind in "iu", "indices must be integers; give a type, as in --input ids:1x64:int64")
    return b.gather(weight, indices, axis=0)


@aten("gather")
def gather(b: Builder, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    picked = b.gather_elements(at_least_1d(b, x), at_least_1d(b, index), axis=dim)
    return picked if index.rank else b.reshape(picked, [])


@aten("take")
def take(b: Builder, x: Value, index: Value) -> Value:
    return b.gather(b.flatten(x), wrap_indices(b, index, x.size), axis=0)


@aten("take_along_dim")
def take_along_dim(b: Builder, x: Value, indices: Value, dim: int | None = None) -> Value:
    if dim is None:
        return take(b, x, b.flatten(indices))
    axis = normalize_axis(dim, x.rank)
    require(x.rank == indices.rank, f"data and indices have ranks {x.rank} and {indices.rank}")
    common = broadcast_shapes(*((*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, indices)))
    x, indices = (
        b.broadcast_to(each, [*common[:axis], each.shape[axis], *common[axis + 1 :]]) for each in (x, indices)
    )
    return b.gather_elements(x, wrap_indices(b, indices, x.shape[axis]), axis=axis)


@aten("nonzero", "argwhere")
def nonzero(b: Builder, x: Value) -> Value:
    return b.nonzero(x)


@aten("nonzero_numpy")
def nonzero_columns(b: Builder, x: Value) -> list[Value]:
    rows = b.nonzero(at_least_1d(b, x))
    return [b.gather(rows, axis, axis=1) for axis in range(max(x.rank, 1))]


@aten("masked_select")
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    shape = list(broadcast_shapes(x.shape, mask.shape))
    return index(b, b.flatten(b.broadcast_to(x, shape)), [b.flatten(b.broadcast_to(mask, shape))])


def is_mask(index: Value) -> bool:
    return index.dtype == BOOL or index.dtype == np.uint8


def linear_index(b: Builder, x: Value, indices: Indices) -> tuple[list[int], Value]:
    """The indexed axes, and positions in those axes once they are merged into one."""
    axes: list[int] = []
    axis = 0
    flat = None
    for each in indices:
        count = each.rank if each is not None and is_mask(each) else 1
        require_at(b, axis + count <= x.rank, f"too many indices for {x.type}")
        if each is not None:
            size = dims.product(x.shape[axis : axis + count])
            if is_mask(each):
                fits = not any(map(dims.surely_different, each.shape, x.shape[axis:]))
                require_at(b, fits, f"the mask {each.type} does not fit {x.type}")
                if not count:
                    raise UnsupportedError("indexing by a bool of rank 0 is not supported")
                each = nonzero_columns(b, b.flatten(each))[0]
            else:
                require_at(b, not each.is_float, f"indices must be integers, not {each.type}")
                each = wrap_indices(b, b.cast(each, dtype=INT64), size)
            flat = each if flat is None else b.add(b.mul(flat, size), each)
            axes += range(axis, axis + count)
        axis += count
    require_at(b, flat is not None, "needs at least one index")
    assert flat is not None
    return axes, flat


def gathered_order(x: Value, axes: list[int]) -> tuple[list[int], int]:
    """A permutation that makes the indexed axes adjacent, and where they then start. Scattered ones go first."""
    are_adjacent = axes[-1] - axes[0] < len(axes)
    if are_adjacent:
        return list(range(x.rank)), axes[0]
    return [*axes, *(axis for axis in range(x.rank) if axis not in axes)], 0


def merge_axes(b: Builder, x: Value, start: int, count: int) -> Value:
    return reshape_to(b, x, [*x.shape[:start], dims.product(x.shape[start : start + count]), *x.shape[start + count :]])


@aten("index", "_unsafe_index")
def index(b: Builder, x: Value, indices: Indices) -> Value:
    axes, flat = linear_index(b, x, indices)
    order, start = gathered_order(x, axes)
    return b.gather(merge_axes(b, b.transpose(x, perm=order), start, len(axes)), flat, axis=start)


@aten("_unsafe_masked_index")
def masked_index(b: Builder, x: Value, mask: Value, indices: Indices, fill: Scalar) -> Value:
    pairs = zip(indices, x.shape, strict=False)
    clamped = [each and b.minimum(b.maximum(each, -size), size - 1) for each, size in pairs]
    return b.where(mask, index(b, x, clamped), as_type(b, fill, x.dtype))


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


@aten("as_strided", memory="permuted")
def as_strided(b: Builder, x: Value, size: Sizes, stride: Sizes, storage_offset: Size | None = None) -> Value:
    require(len(size) == len(stride), "needs one stride for each size")
    positions = b.value(storage_offset if storage_offset is not None else 0, INT64)
    for count, step in zip(size, stride, strict=True):
        positions = b.add(b.unsqueeze(positions, axes=[-1]), b.mul(b.range(0, b.value(count, INT64), 1), step))
    if positions.is_constant and positions.size == x.size and (np.diff(positions.array().ravel()) == 1).all():
        return reshape_to(b, x, positions.shape)
    return b.gather(b.flatten(x), positions, axis=0)


@aten("one_hot")
def one_hot(b: Builder, x: Value, num_classes: Size = -1) -> Value:
    if num_classes == -1:
        num_classes = b.add(b.reshape(b.reduce_max(x, axes=range(x.rank)), []), 1)
    return b.cast(b.equal(b.unsqueeze(x, axes=[-1]), b.range(0, b.value(num_classes, INT64), 1)), dtype=INT64)
