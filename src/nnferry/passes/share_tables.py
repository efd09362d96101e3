"""A model may tie its last layer to its table of embeddings, and an exporter store the two apart."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Graph, Value

_COMPARED_ELEMENTS = 1 << 18


def share_tables(graph: Graph) -> None:
    tables = {node.input(0): None for node in graph if node.op == "gather" and node.input(0).is_constant}
    for node in graph if tables else ():
        if node.op == "linear" and (weight := node.input(1)).is_constant and weight not in tables:
            twins = (table for table in tables if table.type == weight.type and _are_equal(table, weight))
            if (twin := next(twins, None)) is not None:
                weight.replace_uses_with(twin)


def _are_equal(one: Value, other: Value) -> bool:
    assert one.weights is not None and other.weights is not None
    pairs = zip(one.weights.chunks(_COMPARED_ELEMENTS), other.weights.chunks(_COMPARED_ELEMENTS), strict=True)
    return all(np.array_equal(rows, theirs) for (_, rows), (_, theirs) in pairs)
