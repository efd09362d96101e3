"""Compute a node in another element type, between casts, where the runtime has no kernel for its own."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnferry.backend.target import Predicate, data_type
from nnferry.ir import INT32, INT64, Builder, DType, Node, OpName, Value
from nnferry.passes.adapters import computed_as
from nnferry.passes.rewrite import Rules

SMALL_INTEGERS: dict[DType, DType] = {np.dtype(name): INT32 for name in ("int8", "uint8", "int16", "uint16")}
# Every integer type that int32 or int64 holds whole.
WIDER_INTEGERS: dict[DType, DType] = SMALL_INTEGERS | {np.dtype("uint32"): INT64}


def widen(types: Mapping[DType, DType], *ops: OpName, unless: Predicate | None = None, indices: bool = False) -> Rules:
    """Rules that compute these ops (all, if none is named) in the type to which `types` maps that of their data.

    `unless` exempts a node. With `indices`, the types of index operands count too. The new type must give the same
    results once they are cast back: float32 can move small integers, but it does not divide as they do.
    """
    rules = Rules()

    @rules.on(*ops)
    def widen_node(b: Builder, node: Node) -> list[Value] | None:
        if node.op in ("cast", "identity", "if", "while"):  # these lead into the wider type, or only pass values on
            return None
        for dtype in [value.dtype for value in node.operands] if indices else [data_type(node)]:
            if dtype in types:
                return None if unless and unless(node) else computed_as(b, node, dtype, types[dtype])
        return None

    return rules
