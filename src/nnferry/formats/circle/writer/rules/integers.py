"""Integers and booleans, which most of onert's kernels lack. Every form is exact over the type's whole range."""

from __future__ import annotations

from typing import Final

import numpy as np

from nnferry.backend.rules.dtype import widen
from nnferry.formats.tflite.writer.rules import integers as lite
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Builder, Node, OpName, Value
from nnferry.ops.loops import doubling
from nnferry.ops.reductions import shifted_pairs
from nnferry.ops.slicing import prepend, slice_axis
from nnferry.passes.rewrite import Rules, reapply

_MOVES: Final = ("transpose", "concat", "slice", "split", "gather", "tile", "broadcast_to", "pad")
_COMBINE: dict[OpName, OpName] = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_max": "maximum"}
_NEUTRAL: dict[OpName, int] = {"reduce_sum": 0, "reduce_prod": 1, "reduce_max": -(2**63)}


def _is_fill(node: Node) -> bool:
    return node.op == "broadcast_to" and node.input(0).size == 1


RULES = Rules(widen({BOOL: INT32}, *_MOVES, unless=_is_fill))
RULES.on("fmod")(lite.expand_int64_fmod)
RULES.on("div")(lite.expand_int64_div)


@RULES.on("gather_nd", "gather_elements")
def narrow_gather_indices(b: Builder, node: Node) -> list[Value] | None:
    x, indices = node.operands
    return reapply(b, node, x, b.cast(indices, dtype=INT32)) if indices.dtype == INT64 else None


@RULES.on("transpose", "gather")
def move_int64_by_halves(b: Builder, node: Node) -> Value | None:
    if node.output.dtype != INT64:
        return None
    x, *others = node.operands
    high, low = (b.cast(reapply(b, node, half, *others)[0], dtype=INT64) for half in _halves(b, x))
    return b.add(b.mul(high, 2**32), low)


def _halves(b: Builder, x: Value) -> tuple[Value, Value]:
    """The int32 tensors for which x is high * 2^32 + low. Nothing divides int64, so float32 does, in two parts."""
    low = b.cast(x, dtype=INT32)
    rest = b.sub(x, b.cast(low, dtype=INT64))
    coarse = b.cast(b.mul(b.cast(rest, dtype=FLOAT32), 2.0**-42), dtype=INT32)
    rest = b.sub(rest, b.mul(b.cast(coarse, dtype=INT64), 2**42))
    high = b.add(b.mul(coarse, 2**10), b.cast(b.mul(b.cast(rest, dtype=FLOAT32), 2.0**-32), dtype=INT32))
    return high, low


@RULES.on("where")
def expand_integer_where(b: Builder, node: Node) -> Value | None:
    """Any overflow of the difference wraps back."""
    condition, x, y = node.operands
    return b.add(y, b.mul(b.sub(x, y), b.cast(condition, dtype=x.dtype))) if x.dtype.kind == "i" else None


@RULES.on("div")
def expand_int32_div(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    if x.dtype != INT32:
        return None
    floored = b.floor_div(x, y)
    overshot = b.logical_and(b.less(floored, 0), b.not_equal(b.mul(floored, y), x))
    return b.add(floored, b.cast(overshot, dtype=INT32))


@RULES.on(*_COMBINE)
def expand_int64_reduction(b: Builder, node: Node) -> Value | None:
    """The last of the running totals."""
    x = node.input(0)
    if x.dtype != INT64:
        return None
    for axis in node.attrs["axes"]:
        if not isinstance(x.shape[axis], int):  # it may be empty
            x = prepend(b, x, axis, _NEUTRAL[node.op])

        def step(b: Builder, distance: Value, carried: list[Value], axis: int = axis) -> list[Value]:
            head, earlier, later = shifted_pairs(b, carried[0], axis, distance)
            return [b.concat(head, b.apply(_COMBINE[node.op], earlier, later)[0], axis=axis)]

        x = slice_axis(b, doubling(b, x.shape[axis], [x], step)[0], axis, -1)
    return x


@RULES.on("bit_xor")
def expand_bit_xor(b: Builder, node: Node) -> Value:
    """There is no bitwise kernel. A floored remainder by a power of two keeps the bits below it."""
    x, y = (b.unsqueeze(b.cast(value, dtype=INT64), axes=[-1]) for value in node.operands)
    places = np.left_shift(1, np.arange(min(8 * node.output.dtype.itemsize, 62), dtype=INT64))
    own, other = (b.greater_equal(b.mod(value, places * 2), places) for value in (x, y))
    low = b.reduce_sum(b.mul(b.cast(b.logical_xor(own, other), dtype=INT64), places), axes=[-1])
    if node.output.dtype == INT64:  # the top two bits, for which no modulus is large enough
        x, y = (b.sub(value, b.mod(value, 2**62)) for value in (x, y))
        both_odd = b.logical_and(b.not_equal(b.add(x, x), 0), b.not_equal(b.add(y, y), 0))
        low = b.add(low, b.add(b.add(x, y), b.mul(b.cast(both_odd, dtype=INT64), -(2**63))))
    return b.cast(b.squeeze(low, axes=[-1]), dtype=node.output.dtype)
