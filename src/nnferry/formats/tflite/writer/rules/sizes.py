"""Compute in int32 whatever surely fits: sizes, positions, and what is picked from among them.

Kernels take sizes as int32, and several lack int64. Each rewritten node is followed by a widening cast, which the
next node looks through, so whole chains of shape arithmetic end up without any.
"""

from __future__ import annotations

from typing import Final

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.target import data_type
from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.ir import INT32, INT64, OPS, Builder, Node, Value, dims
from nnferry.ops import RESHAPES
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

# Their results lie within their operands' range.
_WITHIN_RANGE: Final = (
    *RESHAPES, "transpose", "concat", "tile", "broadcast_to", "slice", "gather", "where",
    "range", "minimum", "maximum", "reduce_min", "reduce_max", "mod", "fmod", "arg_max", "arg_min",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
)  # fmt: skip
_ARITHMETIC: Final = ("add", "sub", "mul", "neg", "abs", "reduce_sum", "reduce_prod")
_LARGEST_FACTOR = 2**24  # an expression with larger numbers is a hash or a sentinel, not a size


@RULES.on()
def refuse_wide_sizes(b: Builder, node: Node) -> None:
    values = (*node.operands, *node.outputs)
    if any(type(size) is int and size >= 2**31 for value in values for size in value.shape):
        raise UnsupportedError("an axis of 2^31 elements or more")


def _holds_sizes(value: Value) -> bool:
    return value.tracked is not None and all(
        element is not None and sum(map(abs, dims.terms_of(element).values())) <= _LARGEST_FACTOR
        for element in value.tracked.flat
    )


def is_widened(value: Value) -> bool:
    return value.producer is not None and value.producer.op == "cast" and value.producer.input(0).dtype == INT32


def fits_int32(value: Value) -> bool:
    if value.weights is not None:
        array = value.array()
        return bool(array.min(initial=0) > -(2**31) and array.max(initial=0) < 2**31)
    producer = value.made_by("shape", "arg_max", "arg_min", "top_k")
    return is_widened(value) or _holds_sizes(value) or (producer is not None and value is producer.outputs[-1])


def narrowed(b: Builder, value: Value) -> Value:
    return value.producer.input(0) if value.producer and is_widened(value) else b.cast(value, dtype=INT32)


@RULES.on("cast")
def skip_widening_cast(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    if x.dtype != INT64 or not is_widened(x) or node.output.dtype == UINT64:  # which only int64 leads to
        return None
    return b.cast(narrowed(b, x), dtype=node.output.dtype)


@RULES.on(*_WITHIN_RANGE, *_ARITHMETIC, "div", "floor_div")
def narrow_to_int32(b: Builder, node: Node) -> Value | None:
    if data_type(node) != INT64 or (node.op in _ARITHMETIC and not _holds_sizes(node.output)):
        return None
    if max(node.output.rank, node.input(0).rank) > PORTABLE_RANK:
        return None  # the casts would need reshapes in their turn
    data = [position for position in range(len(node.inputs)) if position not in OPS[node.op].index_operands]
    computed = [node.input(position) for position in data if not node.input(position).is_constant]
    constants = [node.input(position) for position in data if node.input(position).is_constant]
    if not computed or not all(map(fits_int32, [*computed, *constants])):
        return None
    if node.op in ("div", "floor_div") and node.input(1).scalar() in (None, -1) and not _holds_sizes(node.input(0)):
        return None
    operands = [narrowed(b, value) if position in data else value for position, value in enumerate(node.operands)]
    return b.cast(reapply(b, node, *operands)[0], dtype=node.output.dtype)
