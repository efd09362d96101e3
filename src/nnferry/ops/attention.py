"""Scaled dot-product attention."""

from __future__ import annotations

from nnferry.ir import Builder, TensorType, Value, op, require
from nnferry.ir.types import broadcast_shapes, same_size
from nnferry.ops.elementwise import FLOATS, check_operands


@op("attention")
def attention(query: Value, key: Value, value: Value, mask: Value | None = None, *, scale: float) -> TensorType:
    """softmax(query key^T * scale + mask) value, on [..., heads, length, depth]. Leading axes broadcast.

    The mask is additive. Causality, boolean masks and shared key heads are spelt out by the readers.
    """
    check_operands(FLOATS, query, key, value, *filter(None, [mask]))
    require(min(query.rank, key.rank, value.rank) >= 2, "the query, key and value need at least two axes")
    same_size(query.shape[-1], key.shape[-1], "the depths of the query and the key")
    length = same_size(key.shape[-2], value.shape[-2], "the lengths of the key and the value")
    scores = (*broadcast_shapes(query.shape[:-2], key.shape[:-2]), query.shape[-2], length)
    scores = scores if mask is None else broadcast_shapes(scores, mask.shape)
    return TensorType(query.dtype, (*broadcast_shapes(scores[:-2], value.shape[:-2]), query.shape[-2], value.shape[-1]))


@attention.expansion
def _(b: Builder, query: Value, key: Value, value: Value, mask: Value | None, *, scale: float) -> Value:
    scores = b.matmul(query if scale == 1 else b.mul(query, scale), key, transpose_y=True)
    return b.matmul(b.softmax(scores if mask is None else b.add(scores, mask), axis=-1), value)
