"""Exact forms of what TensorFlow Lite Micro has no kernel for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from nnferry.backend.legalize import expand
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Target, data_type
from nnferry.formats.tflite.writer.micro.kernels import KERNELS, MOST_JOINED, NAME
from nnferry.formats.tflite.writer.rules.int32 import rank_limit
from nnferry.formats.tflite.writer.target import rules_for
from nnferry.ir import BOOL, FLOAT32, INT32, OPS, Builder, Node, OpName, Value
from nnferry.ops.arithmetic import signed_power
from nnferry.ops.slicing import slice_axis
from nnferry.passes.adapters import computed_as
from nnferry.passes.rewrite import Rules, reapply

_RULES = Rules()
_LAST = Rules()  # LiteRT's own rules have shorter forms of some of these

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
    if node.op == "where" and dtype == BOOL:
        return None  # its expansion is logic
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


@_LAST.on("pow")
def expand_pow(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    return signed_power(b, x, y, b.exp(b.mul(y, b.log(b.abs(x))))) if x.is_float else None


@_LAST.on("atan")
def expand_atan(b: Builder, node: Node) -> Value:
    """Three halvings bring the angle within pi/16, where five terms of the series are exact in float32."""
    x = b.clip(node.input(0), low=-1e9, high=1e9)
    for _halving in range(3):
        x = b.div(x, b.add(b.sqrt(b.add(b.square(x), 1)), 1))
    square = b.square(x)
    total = b.value(8 / 9, FLOAT32)
    for divisor in (7, 5, 3, 1):
        total = b.sub(8 / divisor, b.mul(total, square))
    return b.mul(x, total)


TARGET = Target(NAME, Rules(UNROLLING, rules_for(rank_limit, _RULES), _LAST), KERNELS)
