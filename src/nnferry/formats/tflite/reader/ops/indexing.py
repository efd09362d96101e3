"""Reading elements by index or by mask, and one-hot encoding."""

from __future__ import annotations

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.operands import scalar
from nnferry.ir import Builder, Value


@reads("GATHER", numbers="copies")
def gather(b: Builder, x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    return forms.batched_gather(b, x, indices, axis, batch_dims)


@reads("GATHER_ND", numbers="copies")
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.gather_nd(x, indices)


@reads("EMBEDDING_LOOKUP")
def embedding_lookup(b: Builder, indices: Value, table: Value) -> Value:
    return b.gather(table, indices, axis=0)


@reads("ONE_HOT")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    return forms.one_hot(b, indices, depth, scalar(b, on), scalar(b, off), axis)


@reads("REVERSE_SEQUENCE", numbers="copies")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return forms.reverse_sequence(b, x, lengths, seq_dim, batch_dim)


@reads("WHERE", numbers="raw")
def where(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    return b.cast(b.nonzero(x), dtype=ctx.dtype())
