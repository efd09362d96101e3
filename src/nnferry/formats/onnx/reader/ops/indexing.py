"""Reading elements by index or by mask, and one-hot encoding."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import (
    axis_in,
    entries,
    expect_integers,
    expect_rank,
    expect_rank_from,
    scalar,
    static_size,
)
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import BOOL, INT64, Builder, Dim, Value, require
from nnferry.ops.indexing import index_depth, wrap_indices
from nnferry.ops.movement import along_axis


def wrapped(b: Builder, indices: Value, size: Dim | list[Dim]) -> Value:
    """Indices that may count from the end, as ones that do not."""
    expect_integers(indices)
    return wrap_indices(b, indices, size)


def wrapped_tuples(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    expect_rank_from(indices, 1, "the indices")
    static_size(indices.shape[-1], "the length of an index tuple")
    return wrapped(b, indices, list(x.shape[batch_dims : batch_dims + index_depth(x, indices, batch_dims)]))


@reads("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_in(axis, x.rank)
    return b.gather(x, wrapped(b, indices, x.shape[axis]), axis=axis)


@reads("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_in(axis, x.rank)
    return b.gather_elements(x, wrapped(b, indices, x.shape[axis]), axis=axis)


@reads("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b.gather_nd(x, wrapped_tuples(b, x, indices, batch_dims), batch_dims=batch_dims)


@reads("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    expect_rank_from(x, 2)
    expect_rank(lengths, 1, "the lengths")
    require({batch_axis, time_axis} == {0, 1}, "the batch and time axes must be 0 and 1")
    times = along_axis(b, b.range(0, x.shape[time_axis], 1), time_axis, 2)
    mirrored = b.sub(along_axis(b, b.sub(b.cast(lengths, dtype=INT64), 1), batch_axis, 2), times)
    sources = b.where(b.less(mirrored, 0), times, mirrored)
    batches = b.broadcast_to(along_axis(b, b.range(0, x.shape[batch_axis], 1), batch_axis, 2), list(sources.shape))
    pair = (sources, batches) if batch_axis else (batches, sources)
    return b.gather_nd(x, b.concat(*(b.unsqueeze(index, axes=[2]) for index in pair), axis=2))


@reads("NonZero")
def nonzero(b: Builder, x: Value) -> Value:
    """A scalar counts as a vector of one element, as it does in ONNX Runtime."""
    return b.transpose(b.nonzero(x if x.rank else b.flatten(x)), perm=(1, 0))


@reads("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    expect_rank(condition, 1, "the condition")
    require(condition.dtype == BOOL, f"the condition must be bool, not {condition.type}")
    if axis is None:
        x = b.flatten(x)
    axis = axis_in(axis or 0, x.rank)
    return b.gather(x, b.squeeze(b.nonzero(condition), axes=[1]), axis=axis)


@reads("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, ctx: NodeContext, axis: int = -1) -> Value:
    axis = axis_in(axis, indices.rank + 1)
    depth = scalar(b, depth, INT64)
    entries(values, "the values", 2)
    indices = b.unsqueeze(b.cast(indices, dtype=INT64), axes=[axis])
    if ctx.opset >= 11:
        indices = b.where(b.less(indices, 0), b.add(indices, depth), indices)
    is_on = b.equal(indices, along_axis(b, b.range(0, depth, 1), axis, indices.rank))
    return b.where(is_on, b.gather(values, 1, axis=0), b.gather(values, 0, axis=0))
