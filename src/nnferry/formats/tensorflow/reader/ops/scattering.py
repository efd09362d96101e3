"""Writing elements by index."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.ops.indexing import check_policy
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks, positions
from nnferry.frontend.operands import size_of
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import reshape_to


@reads("TensorStridedSliceUpdate")
def strided_slice_update(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    update: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return replace_slice(b, x, (begin, end, strides), masks, update)


def replace_slice(b: Builder, x: Value, bounds: tuple[Value, Value, Value], masks: SliceMasks, update: Value) -> Value:
    """Slicing the elements' own positions tells where the update goes."""
    places = forms.strided_slice(b, reshape_to(b, positions(b, x.size), x.shape), *bounds, masks)
    updates = b.flatten(b.broadcast_to(update, list(places.shape)))
    return reshape_to(b, b.scatter_nd(b.flatten(x), b.unsqueeze(b.flatten(places), axes=[1]), updates), x.shape)


def _scatter(reduction: str, negate: bool = False) -> Callable[..., Value]:
    def read(b: Builder, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        check_policy(bad_indices_policy)
        if indices.rank == 1:
            indices = b.unsqueeze(indices, axes=[1])
        return b.scatter_nd(x, indices, b.neg(updates) if negate else updates, reduction=reduction)

    return read


reads("TensorScatterUpdate")(_scatter("none"))
reads("TensorScatterAdd", "ScatterNdNonAliasingAdd")(_scatter("add"))
reads("TensorScatterSub")(_scatter("add", negate=True))
reads("TensorScatterMax")(_scatter("max"))
reads("TensorScatterMin")(_scatter("min"))


@reads("InplaceUpdate")
def update_rows(b: Builder, x: Value, rows: Value, updates: Value) -> Value:
    return _scatter("none")(b, x, rows, updates)


@reads("ScatterNd")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = "") -> Value:
    zeros = b.broadcast_to(b.value(0, updates.dtype), shape_of(b, shape))
    read = _scatter("none" if updates.dtype.kind == "b" else "add")
    return read(b, zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@reads("SparseToDense", ignores="validate_indices")
def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    return movement.sparse_to_dense(b, indices, shape_of(b, shape), values, default)


@reads("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(b: Builder, *operands: Value) -> Value:
    count = len(operands) // 2
    require(count > 0 and len(operands) == 2 * count, "needs as many tensors as lists of indices")
    pairs = zip(operands[:count], operands[count:], strict=True)
    rows = b.concat(*(reshape_to(b, x, [places.size, *x.shape[places.rank :]]) for places, x in pairs), axis=0)
    places = b.concat(*map(b.flatten, operands[:count]), axis=0)
    length = size_of(b, b.add(b.reduce_max(places, axes=[0]), 1))
    return b.scatter_nd(
        b.broadcast_to(b.value(0, rows.dtype), [length, *rows.shape[1:]]), b.unsqueeze(places, axes=[1]), rows
    )
