"""Sums, means and the positions of the largest elements."""

from __future__ import annotations

from nnferry.formats.caffe.reader.table import reads
from nnferry.ir import FLOAT32, Builder, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to, stack


@reads("Reduction", param="reduction_param")
def reduction(b: Builder, x: Value, *, operation: str, axis: int, coeff: float) -> Value:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    terms = x
    if operation == "ASUM":
        terms = b.abs(x)
    elif operation == "SUMSQ":
        terms = b.square(x)
    total = b.reduce_mean(terms, axes=axes) if operation == "MEAN" else b.reduce_sum(terms, axes=axes)
    return b.mul(b.squeeze(total, axes=axes), coeff)


@reads("ArgMax", param="argmax_param")
def arg_max(b: Builder, x: Value, *, out_max_val: bool, top_k: int, axis: int | None = None) -> Value:
    require(top_k > 0 and x.rank > 0, "top_k must be at least 1")
    if axis is not None:
        if top_k == 1 and not out_max_val:
            return b.cast(b.arg_max(x, axis=axis), dtype=FLOAT32)
        values, positions = b.emit("top_k", x, top_k, axis=axis)
        return values if out_max_val else b.cast(positions, dtype=FLOAT32)
    values, positions = b.emit("top_k", reshape_to(b, x, [x.shape[0], dims.product(x.shape[1:])]), top_k, axis=1)
    positions = b.cast(positions, dtype=FLOAT32)
    rows = stack(b, [positions, values] if out_max_val else [positions], 1)
    return b.unsqueeze(rows, axes=range(3, x.rank))
