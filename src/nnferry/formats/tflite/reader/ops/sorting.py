"""Selection by order, searching and distinct elements."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.operands import scalar
from nnferry.ir import FLOAT32, INT32, Array, Builder, Value
from nnferry.ops import sorting


@reads("TOPK_V2", numbers="copies")
def top_k(b: Builder, x: Value, k: Value, *, ctx: NodeContext) -> list[Value]:
    values, indices = b.emit("top_k", x, scalar(b, k), axis=-1)
    return [values, b.cast(indices, dtype=ctx.dtype(1))]


@reads("UNIQUE", ignores="idx_out_type", numbers="raw")
def unique(b: Builder, x: Value, *, ctx: NodeContext) -> list[Value]:
    values, _, inverse, _ = sorting.unique(b, x, ascending=False)
    return [values, b.cast(inverse, dtype=ctx.dtype(1))]


@reads("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Array | None) -> Value:
    limits = np.zeros(0, FLOAT32) if boundaries is None else boundaries
    passed = b.greater_equal(b.unsqueeze(x if x.is_float else b.cast(x, dtype=FLOAT32), axes=[-1]), limits.tolist())
    return b.squeeze(b.reduce_sum(b.cast(passed, dtype=INT32), axes=[-1]), axes=[-1])
