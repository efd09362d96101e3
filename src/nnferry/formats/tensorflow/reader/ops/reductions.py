"""Reductions, running totals, segments and losses."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import batched_gather, positions
from nnferry.frontend.composites.tensorflow.reductions import position_of_extreme, reduce, reduce_segments
from nnferry.frontend.operands import axes_of, axis_of, check_rank
from nnferry.ir import INT64, Builder, DType, OpName, Value, dims, require
from nnferry.ops.movement import along_axis


def _reduction(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return reduce(b, op, x, axes_of(axes, x.rank), keep_dims)

    return read


reads("Sum", linear=True)(_reduction("reduce_sum"))
reads("Mean", linear=True)(_reduction("reduce_mean"))
reads("Prod")(_reduction("reduce_prod"))
reads("Max")(_reduction("reduce_max"))
reads("Min")(_reduction("reduce_min"))
reads("Any")(_reduction("reduce_any"))
reads("All")(_reduction("reduce_all"))


@reads("EuclideanNorm")
def euclidean_norm(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return b.sqrt(_reduction("reduce_sum")(b, b.square(x), axes, keep_dims=keep_dims))


@reads("L2Loss")
def l2_loss(b: Builder, x: Value) -> Value:
    return b.div(b.reshape(b.reduce_sum(b.square(x), axes=range(x.rank)), []), 2)


def _position(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
        return position_of_extreme(b, op, x, axis, output_type)

    return read


def _running(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return b.apply(op, x, axis=axis_of(axis, x.rank), exclusive=exclusive, reverse=reverse)[0]

    return read


reads("ArgMax")(_position("arg_max"))
reads("ArgMin")(_position("arg_min"))
reads("Cumsum")(_running("cumsum"))
reads("Cumprod")(_running("cumprod"))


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
    size = b.cast(b.reshape(size, []), dtype=x.dtype)
    rows = x.shape[:-1]
    starts = b.mul(b.cast(positions(b, dims.product(rows)), dtype=x.dtype), size)
    ids = b.where(b.less(x, size), b.add(x, along_axis(b, starts, 0, x.rank)), -1)
    if binary_output or weights.size == 0:
        weights = b.broadcast_to(b.value(1, weights.dtype), list(x.shape))
    counts = reduce_segments(b, weights, ids, b.mul(size, dims.product(rows)), "add")
    return b.reshape(b.minimum(counts, 1) if binary_output else counts, [*rows, size])


_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
for _name, _reduction_name in _REDUCTIONS.items():
    reads(f"UnsortedSegment{_name}", f"Segment{_name}V2")(_unsorted(_reduction_name))
for _name in (*_REDUCTIONS, "Mean"):
    reads(f"Segment{_name}")(_sorted(_name))
for _name in ("Sum", "Mean", "SqrtN"):
    reads(f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments", ignores="sparse_gradient")(_sparse(_name))


@reads("SoftmaxCrossEntropyWithLogits", results="loss backprop")
def cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Value]:
    loss = b.neg(b.reduce_sum(b.mul(labels, b.log_softmax(logits, axis=-1)), axes=[-1]))
    return [b.squeeze(loss, axes=[-1]), b.sub(b.softmax(logits, axis=-1), labels)]


@reads("SparseSoftmaxCrossEntropyWithLogits", results="loss backprop")
def sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> Value:
    return b.neg(batched_gather(b, b.log_softmax(logits, axis=-1), labels, 1, 1))
