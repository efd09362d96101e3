"""The largest elements, and the distinct ones."""

from __future__ import annotations

from nnferry.formats.mnn.reader.operands import as_int32, first, known_int
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.ir import Builder, Value
from nnferry.ops import sorting


@reads("TopKV2", ignores="sorted")
def top_k(b: Builder, x: Value, k: Value, axis: Value | None, *, largest: bool = True) -> list[Value]:
    position = -1 if axis is None else known_int(axis, "an axis")
    values, indices = b.emit("top_k", x, first(b, k), axis=position, largest=largest)
    return [values, as_int32(b, indices)]


@reads("Unique")
def unique(b: Builder, x: Value, *, ctx: NodeContext) -> list[Value]:
    """Always sorted, with TensorFlow's two results or ONNX's four."""
    values, firsts, members, counts = sorting.unique(b, x)
    others = [members] if ctx.output_count <= 2 else [firsts, members, counts]
    return [values, *(as_int32(b, part) for part in others)]


@reads("SetDiff1D")
def set_difference(b: Builder, x: Value, removed: Value) -> Value:
    x = b.flatten(x)
    is_kept = b.reduce_all(b.not_equal(b.unsqueeze(x, axes=[1]), b.flatten(removed)), axes=[1])
    return b.gather(x, b.flatten(b.nonzero(b.flatten(is_kept))), axis=0)
