"""Look rows up in a compressed table, and only then turn them into floats.

No runtime's gather reads scales or half bytes, but arithmetic on the few rows that were looked up does as well.
"""

from __future__ import annotations

import numpy as np

from nnferry.ir import FLOAT16, FLOAT32, UINT8, Array, Builder, Node, Quantization, Value, Weights, constant
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import integer_range, stored_form
from nnferry.passes.rewrite import Rules

RULES = Rules()


@RULES.on("gather")
def gather_before_dequantize(b: Builder, node: Node) -> Value | None:
    table, params = stored_form(node.input(0)) or (None, None)
    indices = node.input(1)
    if table is None or params is None or table.rank != 2 or node.attrs["axis"] != 0 or indices.is_constant:
        return None
    count, width = table.type.static_shape
    block = params.block_size
    if table.dtype.itemsize > 1 or (block and (params.axis != 1 or width % block)):
        return None
    rows = b.flatten(indices)
    steps, lowest = _steps(b, table, params, rows)
    scale = params.scale.astype(FLOAT32)
    zero = params.zero_point.astype(FLOAT32) - lowest
    if block:
        steps = reshape_to(b, steps, [rows.shape[0], width // block, block])

    def for_rows(values: Array) -> Value:
        if (values == values.flat[0]).all():
            return constant(values.flat[0])
        if params.axis == 1 and not block:
            return constant(values)
        return b.gather(_compact(b, values.reshape(count, -1, 1) if block else values.reshape(count, 1)), rows, axis=0)

    centered = b.sub(steps, for_rows(zero)) if zero.any() else steps
    return reshape_to(b, b.mul(centered, for_rows(scale)), node.output.shape)


def _compact(b: Builder, values: Array) -> Value:
    with np.errstate(over="ignore"):
        halves = values.astype(FLOAT16)
    return b.dequantize(halves) if (halves == values).all() else constant(values)


def _steps(b: Builder, table: Value, params: Quantization, rows: Value) -> tuple[Value, int]:
    """The rows' integers as floats, counted from the number that is also given."""
    bits = params.bits or 8
    count, width = table.type.static_shape
    parts = next(parts for parts in (4, 2, 1) if parts * bits <= 8 and width % parts == 0)
    if parts == 1:
        return b.cast(b.gather(_plain(table), rows, axis=0), dtype=FLOAT32), 0
    lowest = integer_range(table.dtype, bits)[0]
    base = 2 ** (8 // parts)

    def packed() -> Array:
        """A byte holds one element from each part of its row, as the digits of a number."""
        digits = table.array().reshape(count, parts, -1)
        return np.asarray(sum((digits[:, part] - lowest).astype(UINT8) * base**part for part in range(parts)))

    stored = constant(Weights((count, width // parts), UINT8, packed, depth=1), name=table.name)
    rest = b.cast(b.gather(stored, rows, axis=0), dtype=FLOAT32)
    pieces = []
    for _part in range(parts - 1):
        higher = b.floor(b.mul(rest, 1 / base))
        pieces.append(b.sub(rest, b.mul(higher, float(base))))
        rest = higher
    return b.concat(*pieces, rest, axis=1), lowest


def _plain(table: Value) -> Value:
    return Value(table.type._replace(quant=None), table.name, table.weights) if table.type.quant else table
