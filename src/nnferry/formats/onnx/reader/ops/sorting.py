"""The largest elements, and the distinct ones."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import (
    axis_in,
    scalar,
)
from nnferry.formats.onnx.reader.table import reads
from nnferry.ir import Builder, Value
from nnferry.ops import sorting


@reads("TopK", inputs_since=10)
def top_k(b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """Unsorted results may come in any order, so sorted ones serve."""
    return b.emit("top_k", x, scalar(b, k), axis=axis_in(axis, x.rank), largest=bool(largest))


@reads("Unique")
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    return sorting.unique(b, x, None if axis is None else axis_in(axis, x.rank), ascending=bool(sorted))
