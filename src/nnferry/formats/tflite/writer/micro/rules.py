"""Exact forms of what TensorFlow Lite Micro has no kernel for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Target, data_type
from nnferry.formats.tflite.writer.micro.kernels import KERNELS, MOST_JOINED, NAME
from nnferry.formats.tflite.writer.rules.int32 import rank_limit
from nnferry.formats.tflite.writer.target import rules_for
from nnferry.ir import FLOAT32, INT32, OPS, Builder, Node, OpName, Value
from nnferry.ops.slicing import slice_axis
from nnferry.passes.adapters import computed_as
from nnferry.passes.rewrite import Rules, reapply

_RULES = Rules()

_HALF_WORD = 1 << 16
_MOVES: Final = ("transpose", "where", "gather", "pad", "slice", "concat", "scatter_nd")
_COMBINED_BY: dict[OpName, OpName] = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "maximum",
    "reduce_min": "minimum",
}


def _has_changing_sizes(node: Node) -> bool:
    return not all(value.type.is_static for inner in node.attrs["body"].all_nodes() for value in inner.outputs)


# The other loops stay loops, which takes far less of a small flash memory.
UNROLLING = unroll(when=_has_changing_sizes)


@_RULES.on("broadcast_to")
def broadcast_many_axes_as_tile(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    return expand(b, node) if node.output.rank > PORTABLE_RANK and node.output.type.is_static else None


@_RULES.on("concat")
def nest_long_concat(b: Builder, node: Node) -> Value | None:
    parts, axis = node.operands, node.attrs["axis"]
    if len(parts) <= MOST_JOINED:
        return None
    starts = range(0, len(parts), MOST_JOINED)
    return b.concat(*(b.concat(*parts[start : start + MOST_JOINED], axis=axis) for start in starts), axis=axis)


@_RULES.on(*_MOVES)
def move_as_floats(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """float32 holds a small integer whole, and an int32 in two halves."""
    dtype = data_type(node)
    is_move = node.attrs.get("reduction", "none") == "none" and node.attrs.get("mode", "constant") == "constant"
    if dtype == FLOAT32 or not is_move or KERNELS.find(node):
        return None
    if dtype != INT32:
        return computed_as(b, node, dtype, FLOAT32) if dtype.itemsize <= 2 else None
    if node.op not in ("transpose", "where", "gather"):
        return None
    highs, lows = list(node.operands), list(node.operands)
    for position, x in enumerate(node.operands):
        if position not in OPS[node.op].index_operands:
            high = b.div(x, _HALF_WORD)
            highs[position] = b.cast(high, dtype=FLOAT32)
            lows[position] = b.cast(b.sub(x, b.mul(high, _HALF_WORD)), dtype=FLOAT32)
    high, low = (b.cast(reapply(b, node, *operands)[0], dtype=INT32) for operands in (highs, lows))
    return b.add(b.mul(high, _HALF_WORD), low)


@_RULES.on(*_COMBINED_BY)
def reduce_by_halving(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    if x.dtype not in (FLOAT32, INT32) or not x.type.is_static or KERNELS.find(node):
        return None
    for axis in node.attrs["axes"]:
        while (size := x.type.static_shape[axis]) > 1:
            half = size // 2
            (pairs,) = b.apply(_COMBINED_BY[node.op], slice_axis(b, x, axis, 0, half), slice_axis(b, x, axis, -half))
            x = b.concat(pairs, slice_axis(b, x, axis, half, half + 1), axis=axis) if size % 2 else pairs
    return x


def expand_pow(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    if not x.is_float or KERNELS.find(node):
        return None
    is_one = b.logical_or(b.equal(y, 0), b.equal(b.abs(x), 1))
    size = b.where(is_one, 1, b.exp(b.mul(y, b.log(b.abs(x)))))
    is_whole = b.equal(b.floor(y), y)
    sign = b.where(b.equal(b.mod(y, 2), 1), b.value(-1, FLOAT32), b.where(is_whole, b.value(1, FLOAT32), np.nan))
    return b.where(b.less(x, 0), b.mul(size, sign), size)


_LAST = Rules()
_LAST.on("pow")(expand_pow)

TARGET = Target(NAME, Rules(UNROLLING, rules_for(rank_limit, _RULES), _LAST), KERNELS)
