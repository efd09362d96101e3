"""Writing elements by index."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.onnx.reader.operands import (
    axis_in,
    expect_rank,
    one_of,
)
from nnferry.formats.onnx.reader.ops.indexing import wrapped, wrapped_tuples
from nnferry.formats.onnx.reader.table import reads
from nnferry.ir import FLOAT32, INT32, INT64, Builder, Value, require
from nnferry.ops.movement import along_axis
from nnferry.ops.scattering import REDUCTIONS


def _scattered(
    b: Builder, scatter: Callable[[Value, Value, str], Value], x: Value, updates: Value, reduction: str
) -> Value:
    if one_of(reduction, (*REDUCTIONS, "mean"), "the reduction") != "mean":
        return scatter(x, updates, reduction)
    wide = x.dtype
    if wide.itemsize < 4:
        wide = FLOAT32 if x.is_float else INT32
    ones = [b.broadcast_to(b.value(1, wide), list(value.shape)) for value in (x, updates)]
    totals = scatter(b.cast(x, dtype=wide), b.cast(updates, dtype=wide), "add")
    counts = scatter(ones[0], ones[1], "add")
    return b.cast(b.div(totals, counts) if x.is_float else b.floor_div(totals, counts), dtype=x.dtype)


@reads("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = axis_in(axis, x.rank)
    indices = wrapped(b, indices, x.shape[axis])
    return _scattered(
        b, lambda old, new, how: b.scatter_elements(old, indices, new, axis=axis, reduction=how), x, updates, reduction
    )


@reads("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    indices = wrapped_tuples(b, x, indices)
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
