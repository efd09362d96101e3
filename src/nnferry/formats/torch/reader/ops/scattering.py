"""Writing parts of a tensor, as new tensors."""

from __future__ import annotations

from nnferry.formats.torch.reader.ops.indexing import gathered_order, is_mask, linear_index, merge_axes
from nnferry.formats.torch.reader.ops.slicing import select, slice_tensor
from nnferry.formats.torch.reader.overloads import Indices, Scalar, Size, Term
from nnferry.formats.torch.reader.promotion import as_type, filled, scaled
from nnferry.formats.torch.reader.table import at_least_1d, aten, axis_of
from nnferry.formats.torch.reader.views import put_along, write_through
from nnferry.ir import BOOL, INT32, Builder, Value, require
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.indexing import wrap_indices
from nnferry.ops.movement import inverse_permutation, reshape_to
from nnferry.ops.reductions import extreme_value
from nnferry.ops.slicing import slice_axis

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


@aten("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, source: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    return write_through(b, x, lambda b, x: slice_tensor(b, x, dim, start, end, step), source)


@aten("select_scatter")
def select_scatter(b: Builder, x: Value, source: Value, dim: int, index: Size) -> Value:
    return write_through(b, x, lambda b, x: select(b, x, dim, index), source)


@aten("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    b: Builder, x: Value, indices: Indices, values: Value, accumulate: bool = False, unsafe: bool = False
) -> Value:
    values = b.cast(values, dtype=x.dtype)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and is_mask(mask := given[0][1]) and values.size == 1:
        mask = b.unsqueeze(b.cast(mask, dtype=BOOL), axes=range(mask.rank, x.rank - given[0][0]))
        values = b.reshape(values, [])
        return b.where(mask, b.add(x, values) if accumulate else values, x)
    axes, flat = linear_index(b, x, indices)
    order, start = gathered_order(x, axes)
    moved = b.transpose(x, perm=order)
    rows = merge_axes(b, moved, start, len(axes))
    shape = [*rows.shape[:start], *flat.shape, *rows.shape[start + 1 :]]
    values = b.broadcast_to(b.squeeze(values, axes=range(values.rank - len(shape))), shape)
    updates = merge_axes(b, values, start, flat.rank)
    rows = put_along(b, rows, start, b.flatten(flat), updates, "add" if accumulate else "none")
    return b.transpose(reshape_to(b, rows, moved.shape), perm=inverse_permutation(order))


def _put_slices(b: Builder, x: Value, dim: int, index: Value, source: Value, reduction: str = "none") -> Value:
    rows = at_least_1d(b, x)
    axis = axis_of(x, dim)
    source = b.broadcast_to(b.cast(source, dtype=x.dtype), [*rows.shape[:axis], index.size, *rows.shape[axis + 1 :]])
    return reshape_to(b, put_along(b, rows, axis, b.flatten(index), source, reduction), x.shape)


@aten("index_add")
def index_add(b: Builder, x: Value, dim: int, index: Value, source: Value, *, alpha: Scalar = 1) -> Value:
    return _put_slices(b, x, dim, index, scaled(b, source, alpha), "add")


@aten("index_copy")
def index_copy(b: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _put_slices(b, x, dim, index, source)


@aten("index_fill")
def index_fill(b: Builder, x: Value, dim: int, index: Value, value: Term) -> Value:
    size = at_least_1d(b, x).shape[axis_of(x, dim)]
    return _put_slices(b, x, dim, wrap_indices(b, index, size), as_type(b, value, x.dtype))


@aten("masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    shape = list(broadcast_shapes(x.shape, mask.shape))
    mask = b.broadcast_to(b.cast(mask, dtype=BOOL), shape)
    ranks = b.maximum(b.sub(b.cumsum(b.cast(b.flatten(mask), dtype=INT32), axis=0), 1), 0)
    return b.where(mask, reshape_to(b, b.gather(b.flatten(source), ranks, axis=0), shape), x)


@aten("scatter")
def scatter(b: Builder, x: Value, dim: int, index: Value, source: Term, *, reduce: str | None = None) -> Value:
    require(reduce is None or reduce in _REDUCTIONS, f"unknown reduction {reduce!r}")
    if index.size == 0:
        return x
    index = at_least_1d(b, index)
    if isinstance(source, Value) and source.rank:
        require(source.rank == index.rank, f"the source and the indices have ranks {source.rank} and {index.rank}")
        for axis, size in enumerate(index.shape):
            source = slice_axis(b, source, axis, 0, size)
    else:
        source = filled(b, index.shape, source, x.dtype)
    reduction = "none" if reduce is None else _REDUCTIONS[reduce]
    return reshape_to(b, b.scatter_elements(at_least_1d(b, x), index, source, axis=dim, reduction=reduction), x.shape)


@aten("scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(b, x, dim, index, source, reduce="add")


@aten("scatter_reduce")
def scatter_reduce(
    b: Builder, x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    if not include_self:
        if reduce in ("amax", "amin"):
            neutral = extreme_value(x.dtype, reduce == "amin")
        else:
            neutral = 1 if reduce == "prod" else 0
        x = scatter(b, x, dim, index, as_type(b, neutral, x.dtype))
    result = scatter(b, x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return result
    counts = b.maximum(scatter(b, filled(b, x.shape, int(include_self), x.dtype), dim, index, 1, reduce="add"), 1)
    return b.div(result, counts) if x.is_float else b.floor_div(result, counts)
