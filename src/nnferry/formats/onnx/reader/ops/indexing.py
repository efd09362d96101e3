"""Reading and writing elements by index."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.onnx.reader.operands import (
    axis_in,
    expect_integers,
    expect_rank,
    expect_rank_from,
    one_of,
    scalar,
    static_size,
)
from nnferry.formats.onnx.reader.table import reads
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Builder, Dim, Value, require
from nnferry.ops import sorting
from nnferry.ops.indexing import index_depth, wrap_indices
from nnferry.ops.movement import along_axis
from nnferry.ops.scattering import REDUCTIONS


def _wrapped(b: Builder, indices: Value, size: Dim | list[Dim]) -> Value:
    expect_integers(indices)
    return wrap_indices(b, indices, size)


def _wrapped_tuples(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    expect_rank_from(indices, 1, "the indices")
    static_size(indices.shape[-1], "the length of an index tuple")
    return _wrapped(b, indices, list(x.shape[batch_dims : batch_dims + index_depth(x, indices, batch_dims)]))


@reads("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_in(axis, x.rank)
    return b.gather(x, _wrapped(b, indices, x.shape[axis]), axis=axis)


@reads("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_in(axis, x.rank)
    return b.gather_elements(x, _wrapped(b, indices, x.shape[axis]), axis=axis)


@reads("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b.gather_nd(x, _wrapped_tuples(b, x, indices, batch_dims), batch_dims=batch_dims)


def _scattered(
    b: Builder, scatter: Callable[[Value, Value, str], Value], x: Value, updates: Value, reduction: str
) -> Value:
    if one_of(reduction, (*REDUCTIONS, "mean"), "the reduction") != "mean":
        return scatter(x, updates, reduction)
    wide = x.dtype if x.dtype.itemsize >= 4 else FLOAT32 if x.is_float else INT32
    ones = [b.broadcast_to(b.value(1, wide), list(value.shape)) for value in (x, updates)]
    totals, counts = (
        scatter(b.cast(x, dtype=wide), b.cast(updates, dtype=wide), "add"),
        scatter(ones[0], ones[1], "add"),
    )
    return b.cast(b.div(totals, counts) if x.is_float else b.floor_div(totals, counts), dtype=x.dtype)


@reads("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = axis_in(axis, x.rank)
    indices = _wrapped(b, indices, x.shape[axis])
    return _scattered(
        b, lambda old, new, how: b.scatter_elements(old, indices, new, axis=axis, reduction=how), x, updates, reduction
    )


@reads("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    indices = _wrapped_tuples(b, x, indices)
    return _scattered(b, lambda old, new, how: b.scatter_nd(old, indices, new, reduction=how), x, updates, reduction)


@reads("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """Each place in the cache picks its own source: one gather, where a scatter would address every element."""
    axis = axis_in(axis, cache.rank)
    require(axis > 0, "the sequence axis cannot be the batch axis")
    expect_rank(update, cache.rank, "the update")
    offsets = along_axis(b, b.range(0, cache.shape[axis], 1), axis, cache.rank)
    if starts is not None:
        expect_rank(starts, 1, "the write indices")
        offsets = b.sub(offsets, along_axis(b, b.cast(starts, dtype=INT64), 0, cache.rank))
    if one_of(mode, ("linear", "circular"), "the mode") == "circular":
        offsets = b.mod(offsets, cache.shape[axis])
    sources = b.minimum(b.maximum(offsets, 0), update.shape[axis] - 1)
    leading = b.broadcast_to(b.squeeze(sources, axes=range(axis + 1, cache.rank)), list(cache.shape[: axis + 1]))
    written = b.gather_nd(update, b.unsqueeze(leading, axes=[-1]), batch_dims=axis)
    return b.where(b.equal(sources, offsets), written, cache)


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
    x, axis = (b.flatten(x), 0) if axis is None else (x, axis_in(axis, x.rank))
    return b.gather(x, b.squeeze(b.nonzero(condition), axes=[1]), axis=axis)


@reads("TopK", inputs_since=10)
def top_k(b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """Unsorted results may come in any order, so sorted ones serve."""
    return b.emit("top_k", x, scalar(b, k), axis=axis_in(axis, x.rank), largest=bool(largest))


@reads("Unique")
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    return sorting.unique(b, x, None if axis is None else axis_in(axis, x.rank), ascending=bool(sorted))
