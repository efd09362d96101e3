"""Reductions, running totals, segments and selection by order."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import batched_gather, positions
from nnferry.frontend.composites.tensorflow.reductions import position_of_extreme, reduce, reduce_segments
from nnferry.frontend.operands import axes_of, axis_of, check_rank
from nnferry.ir import INT32, INT64, Builder, DType, Value, dims, require
from nnferry.ops.movement import along_axis


def _reduction(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return reduce(b, op, x, axes_of(axes, x.rank), keep_dims)

    return read


for _name in ("Sum", "Mean", "Prod", "Max", "Min", "Any", "All"):
    reads(_name, linear=_name in ("Sum", "Mean"))(_reduction(f"reduce_{_name.lower()}"))


@reads("EuclideanNorm")
def euclidean_norm(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return b.sqrt(_reduction("reduce_sum")(b, b.square(x), axes, keep_dims=keep_dims))


@reads("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return b.div(b.reshape(b.reduce_sum(b.square(x), axes=range(x.rank)), []), 2)


def _position(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
        return position_of_extreme(b, op, x, axis, output_type)

    return read


def _running(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return b.apply(op, x, axis=axis_of(axis, x.rank), exclusive=exclusive, reverse=reverse)[0]

    return read


reads("ArgMax")(_position("arg_max"))
reads("ArgMin")(_position("arg_min"))
reads("Cumsum")(_running("cumsum"))
reads("Cumprod")(_running("cumprod"))


@reads("TopKV2", results="values indices", ignores="sorted")
def top_k_v2(b: Builder, x: Value, k: Value, *, index_type: DType = INT32) -> list[Value]:
    values, indices = b.emit("top_k", x, b.reshape(k, []), axis=-1)
    return [values, b.cast(indices, dtype=index_type)]


@reads("TopK", results="values indices", ignores="sorted")
def top_k(b: Builder, x: Value, *, k: int) -> list[Value]:
    return top_k_v2(b, x, b.value(k))


@reads("NthElement")
def nth_element(b: Builder, x: Value, n: Value, *, reverse: bool = False) -> Value:
    return b.gather(b.top_k(x, b.add(n, 1), axis=-1, largest=reverse), n, axis=-1)


@reads("InTopKV2")
def in_top_k_v2(b: Builder, scores: Value, targets: Value, k: Value) -> Value:
    check_rank(scores, 2, "the predictions")
    own = batched_gather(b, scores, b.unsqueeze(targets, axes=[1]), 1, 1)
    ahead = b.reduce_sum(b.cast(b.greater(scores, own), dtype=INT32), axes=[1])
    return b.less(b.squeeze(ahead, axes=[1]), b.cast(k, dtype=INT32))


@reads("InTopK")
def in_top_k(b: Builder, scores: Value, targets: Value, *, k: int) -> Value:
    return in_top_k_v2(b, scores, targets, b.value(k))


def _unsorted(reduction: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, ids: Value, count: Value) -> Value:
        return reduce_segments(b, x, ids, count, reduction)

    return read


def _sorted_segments(b: Builder, x: Value, ids: Value, count: Value | None, kind: str) -> Value:
    check_rank(ids, 1, "the ids")
    count = count or b.add(b.reduce_max(ids, axes=[0]), 1)
    totals = reduce_segments(b, x, ids, count, _REDUCTIONS.get(kind, "add"))
    if kind in ("Sum", "Prod"):
        return totals
    members = reduce_segments(b, b.broadcast_to(b.value(1, x.dtype), list(ids.shape)), ids, count, "add")
    members = along_axis(b, members, 0, x.rank)
    if kind in ("Max", "Min"):
        return b.where(b.equal(members, 0), 0, totals)
    return b.div(totals, b.maximum(b.sqrt(members) if kind == "SqrtN" else members, 1))


def _sorted(kind: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, ids: Value) -> Value:
        return _sorted_segments(b, x, ids, None, kind)

    return read


def _sparse(kind: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, indices: Value, ids: Value, count: Value | None = None) -> Value:
        return _sorted_segments(b, b.gather(x, indices, axis=0), ids, count, kind)

    return read


@reads("Bincount", "DenseBincount")
def bincount(b: Builder, x: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    """A matrix is counted row by row. Empty weights stand for ones, and values from `size` on are left out."""
    require(x.rank in (1, 2), f"cannot count the values of {x.type}")
    size, rows = b.cast(b.reshape(size, []), dtype=x.dtype), x.shape[:-1]
    starts = b.mul(b.cast(positions(b, dims.product(rows)), dtype=x.dtype), size)
    ids = b.where(b.less(x, size), b.add(x, along_axis(b, starts, 0, x.rank)), -1)
    if binary_output or weights.size == 0:
        weights = b.broadcast_to(b.value(1, weights.dtype), list(x.shape))
    counts = reduce_segments(b, weights, ids, b.mul(size, dims.product(rows)), "add")
    return b.reshape(b.minimum(counts, 1) if binary_output else counts, [*rows, size])


@reads("SparseTensorDenseMatMul")
def sparse_product(
    b: Builder,
    indices: Value,
    values: Value,
    shape: Value,
    y: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    require(indices.rank == y.rank == 2 and values.rank == 1, f"cannot multiply {values.type} by {y.type}")
    rows, columns = (b.gather(indices, int(side), axis=1) for side in (adjoint_a, not adjoint_a))
    terms = b.mul(
        b.gather(b.transpose(y, perm=(1, 0)) if adjoint_b else y, columns, axis=0), b.unsqueeze(values, axes=[1])
    )
    return reduce_segments(b, terms, rows, b.gather(shape, int(adjoint_a), axis=0), "add")


_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
for _name, _reduction_name in _REDUCTIONS.items():
    reads(f"UnsortedSegment{_name}")(_unsorted(_reduction_name))
for _name in (*_REDUCTIONS, "Mean"):
    reads(f"Segment{_name}")(_sorted(_name))
for _name in ("Sum", "Mean", "SqrtN"):
    reads(f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments", ignores="sparse_gradient")(_sparse(_name))
