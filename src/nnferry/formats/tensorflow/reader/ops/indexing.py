"""Reading and writing by position: slices, gathers, scatters, diagonals and sets."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.diagonals import diagonal_numbers, set_diagonal
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks, positions
from nnferry.frontend.operands import axis_of, check_choice, check_rank, integers, size_of
from nnferry.ir import INT32, Builder, DType, Value, dims, require
from nnferry.ops import sorting
from nnferry.ops.movement import reshape_to


@reads("StridedSlice", linear=True)
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return forms.strided_slice(b, x, begin, end, strides, masks)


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


@reads("Slice", linear=True)
def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    return forms.sized_slice(b, x, begin, size)


@reads("Gather", "GatherV2", ignores="validate_indices", linear=True)
def gather(b: Builder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    return forms.batched_gather(b, x, indices, 0 if axis is None else axis_of(axis, x.rank), batch_dims)


def check_policy(policy: str) -> None:
    check_choice("bad_indices_policy", policy or "DEFAULT", ("DEFAULT", "ERROR"))


@reads("GatherNd", linear=True)
def gather_nd(b: Builder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    check_policy(bad_indices_policy)
    return b.gather_nd(x, indices)


def _scatter(reduction: str, negate: bool = False) -> Callable[..., Value]:
    def read(b: Builder, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        check_policy(bad_indices_policy)
        indices = b.unsqueeze(indices, axes=[1] * (indices.rank == 1))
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


@reads("UnravelIndex")
def unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    strides = b.cumprod(shape, axis=0, exclusive=True, reverse=True)
    strides, sizes = (b.unsqueeze(vector, axes=[1] * indices.rank) for vector in (strides, shape))
    return b.mod(b.floor_div(indices, strides), sizes)


@reads("ScatterNd")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = "") -> Value:
    zeros = b.broadcast_to(b.value(0, updates.dtype), shape_of(b, shape))
    read = _scatter("none" if updates.dtype.kind == "b" else "add")
    return read(b, zeros, indices, updates, bad_indices_policy=bad_indices_policy)


@reads("SparseToDense", ignores="validate_indices")
def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    return movement.sparse_to_dense(b, indices, shape_of(b, shape), values, default)


@reads("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return forms.one_hot(b, indices, depth, on, off, axis)


@reads("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return forms.reverse_sequence(b, x, lengths, seq_dim, batch_dim)


@reads("Where")
def where(b: Builder, x: Value) -> Value:
    return b.nonzero(x)


def _places(b: Builder, flags: Value) -> Value:
    return b.squeeze(b.nonzero(flags), axes=[1])


@reads("DynamicPartition")
def dynamic_partition(b: Builder, x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    require(0 < num_partitions <= 4096, f"cannot make {num_partitions} partitions")
    rows, labels = reshape_to(b, x, [partitions.size, *x.shape[partitions.rank :]]), b.flatten(partitions)
    return [b.gather(rows, _places(b, b.equal(labels, label)), axis=0) for label in range(num_partitions)]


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


@reads("ListDiff", results="out idx")
def list_diff(b: Builder, x: Value, y: Value, *, out_idx: DType = INT32) -> list[Value]:
    is_shared = b.reduce_any(b.equal(b.unsqueeze(x, axes=[1]), y), axes=[1])
    kept = _places(b, b.logical_not(b.squeeze(is_shared, axes=[1])))
    return [b.gather(x, kept, axis=0), b.cast(kept, dtype=out_idx)]


@reads("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", results="y idx count")
def unique(b: Builder, x: Value, axis: Value | None = None, *, out_idx: DType = INT32) -> list[Value]:
    along = axis_of(axis, x.rank) if axis is not None and axis.size != 0 else None
    values, _, inverse, counts = sorting.unique(b, x, along, ascending=False)
    return [values, b.cast(inverse, dtype=out_idx), b.cast(counts, dtype=out_idx)]


def _search(comparison: str) -> Callable[..., Value]:
    def read(b: Builder, table: Value, values: Value, *, out_type: DType = INT32) -> Value:
        check_rank(table, 2, "the sorted values")
        before = b.apply(comparison, b.unsqueeze(table, axes=[1]), b.unsqueeze(values, axes=[2]))[0]
        return b.cast(b.squeeze(b.reduce_sum(b.cast(before, dtype=INT32), axes=[2]), axes=[2]), dtype=out_type)

    return read


reads("LowerBound")(_search("less"))
reads("UpperBound")(_search("less_equal"))


@reads("MatrixBandPart", ignores="Tindex")
def matrix_band_part(b: Builder, x: Value, lower: Value, upper: Value) -> Value:
    require(x.rank >= 2, f"{x.type} holds no matrices")
    above = diagonal_numbers(b, *x.shape[-2:])
    lower, upper = (b.cast(limit, dtype=INT32) for limit in (lower, upper))
    within = [b.logical_or(b.less(n, 0), b.less_equal(d, n)) for d, n in ((b.neg(above), lower), (above, upper))]
    return b.where(b.logical_and(*within), x, 0)


def _check_main_diagonal(k: Value | None) -> None:
    if k is not None and set(integers(k, "a diagonal's number")) != {0}:
        raise UnsupportedError("a diagonal other than the main one")


@reads("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", ignores="align")
def matrix_set_diag(b: Builder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    _check_main_diagonal(k)
    return set_diagonal(b, x, diagonal)


@reads("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", ignores="align")
def matrix_diag(
    b: Builder,
    diagonal: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    fill: Value | None = None,
) -> Value:
    require(diagonal.rank > 0, "a diagonal cannot be a scalar")
    given = [-1 if size is None else size_of(b, size) for size in (rows, columns)]
    shape = [*diagonal.shape[:-1], *(diagonal.shape[-1] if size == -1 else size for size in given)]
    return matrix_set_diag(b, b.broadcast_to(fill or b.value(0, diagonal.dtype), shape), diagonal, k)


@reads("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", ignores="align")
def matrix_diag_part(b: Builder, x: Value, k: Value | None = None, fill: Value | None = None) -> Value:
    _check_main_diagonal(k)
    require(x.rank >= 2, f"{x.type} holds no matrices")
    rows, columns = x.shape[-2:]
    places = b.mul(positions(b, dims.minimum(rows, columns)), columns + 1)
    return b.gather(reshape_to(b, x, [*x.shape[:-2], rows * columns]), places, axis=-1)


@reads("Diag")
def diag(b: Builder, x: Value) -> Value:
    return reshape_to(b, matrix_diag(b, b.flatten(x)), x.shape * 2)


@reads("DiagPart")
def diag_part(b: Builder, x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    return reshape_to(b, matrix_diag_part(b, reshape_to(b, x, [dims.product(half)] * 2)), half)
