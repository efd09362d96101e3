"""Run a graph with NumPy. It shares its faults with constant folding, so it is a fallback, never the oracle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from nnferry.ir.builder import evaluate_op
from nnferry.ir.graph import Attributes, Graph, Node, Value
from nnferry.ir.types import Array

Observer = Callable[[Value, Array], None]
Compute = Callable[[Node, list[Any]], list[Array]]


def evaluate_node(node: Node, operands: Sequence[Array | None], compute: Compute | None = None) -> list[Array]:
    """`compute` is for the nodes inside a branch or a loop."""
    attrs = node.attributes() | {"compute": compute} if compute and node.subgraphs else node.attrs
    return evaluate_op(node.op, operands, cast("Attributes", attrs))


def evaluate_graph(
    graph: Graph, inputs: Sequence[Array], observe: Observer | None = None, compute: Compute | None = None
) -> list[Array]:
    """The graph's outputs. `observe` sees each input and result. `compute` stands in for `evaluate_node`."""
    known: dict[Value, Array] = {}
    unread: dict[Value, int] = {}

    def store(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            with np.errstate(all="ignore"):
                known[value] = np.asarray(array, value.dtype)
                unread[value] = len(value.uses)
            if observe:
                observe(value, known[value])

    def take(value: Value) -> Array:
        if value.is_constant:
            return value.array()
        unread[value] -= 1
        return known[value] if unread[value] else known.pop(value)

    store(graph.inputs, inputs)
    for node in graph:
        operands = [None if value is None else take(value) for value in node.inputs]
        store(node.outputs, (compute or evaluate_node)(node, operands))
    return [take(value) for value in graph.outputs]
