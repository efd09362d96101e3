"""Turn a lookup in a compressed table back into one in its real numbers: the reverse of `backend/int8/weights.py`."""

from __future__ import annotations

import math
from typing import Final, cast

import numpy as np

from nnferry.ir import FLOAT32, Array, Builder, Node, Quantization, Value, Weights, constant
from nnferry.ir.evaluate import evaluate_node
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.passes.rewrite import Rules

RULES = Rules()

_UNPACKING_OPS: Final = ("cast", "floor", "mul", "add", "sub", "concat", "reshape")
_INT16 = np.dtype(np.int16)


@RULES.on("dequantize")
def dequantize_before_gather(b: Builder, node: Node) -> Value | None:
    lookup, params = node.input(0).made_by("gather"), node.attrs["params"]
    if lookup is None or not lookup.input(0).is_constant or (params is not None and params.axis is not None):
        return None
    return b.gather(b.dequantize(lookup.input(0), params=params), lookup.input(1), axis=lookup.attrs["axis"])


@RULES.on("mul")
def scale_before_gather(b: Builder, node: Node) -> Value | None:
    """A row's integers, unpacked and centred, times its scales, which were looked up in the same row."""
    steps, scales = node.operands
    lookup = _lookup(scales)
    tail = node.output.shape[1:]
    if lookup is None or not tail or scales.shape[1:] != (*tail[:-1], 1) or not all(isinstance(n, int) for n in tail):
        return None
    rows, tables = lookup.input(1), _tables_read(steps, lookup.input(1))
    if not tables or all(table.dtype.itemsize > 1 for table in tables) or steps.shape[1:] != tail:
        return None
    scale = real_weights(lookup.input(0)).load().astype(FLOAT32)
    if any(table.shape[0] != len(scale) for table in tables):
        return None
    shape = (len(scale), math.prod(cast("tuple[int, ...]", tail)))
    integers = Weights.of(_for_every_row(steps, {}).reshape(shape).astype(_INT16))
    scale = scale.reshape(len(scale), -1)
    params = Quantization(scale, np.zeros(scale.shape, _INT16), 1, shape[1] // scale.shape[1])
    return reshape_to(b, b.gather(b.dequantize(constant(integers), params=params), rows, axis=0), node.output.shape)


def _lookup(value: Value) -> Node | None:
    node = value.made_by("gather")
    return node if node and is_stored(node.input(0)) and node.attrs["axis"] == 0 and node.input(1).rank == 1 else None


def _tables_read(value: Value, rows: Value) -> list[Value] | None:
    """None unless each of the value's rows follows from that row of these tables alone."""
    if value.scalar() is not None:
        return []
    if (lookup := _lookup(value)) is not None:
        return [lookup.input(0)] if lookup.input(1) is rows else None
    node = value.made_by(*_UNPACKING_OPS)
    if node is None or node.attrs.get("axis") == 0 or not all(isinstance(size, int) for size in value.shape[1:]):
        return None
    found = [_tables_read(operand, rows) for operand in _data(node)]
    return None if None in found else [table for tables in found for table in tables or ()]


def _data(node: Node) -> list[Value]:
    return node.operands[:1] if node.op == "reshape" else node.operands


def _for_every_row(value: Value, known: dict[Value, Array]) -> Array:
    if value not in known:
        if (node := value.producer) is None:
            return value.array()
        if node.op == "gather":
            return real_weights(node.input(0)).load()
        operands = [_for_every_row(operand, known) for operand in _data(node)]
        result = operands[0].reshape(-1, *value.shape[1:]) if node.op == "reshape" else evaluate_node(node, operands)[0]
        known[value] = result.astype(value.dtype, copy=False)
    return known[value]
