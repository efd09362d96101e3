"""Which values follow from the inputs' elements, and not only from their sizes."""

from __future__ import annotations

from nnferry.ir import Graph, Value


def data_dependent(graph: Graph) -> set[Value]:
    """Nested values too."""
    known = set(graph.inputs)
    _follow(graph, known)
    return known


def _follow(graph: Graph, known: set[Value]) -> None:
    for node in graph:
        if node.op != "shape" and not known.isdisjoint(node.inputs):
            known.update(node.outputs)
            for inner in node.subgraphs:
                given = zip(inner.inputs, node.operands[1:], strict=True)
                known.update(value for value, operand in given if operand in known or node.op == "while")
                _follow(inner, known)
