"""Where to cut a graph so that what a target refuses, such as a detector's last steps, is left to the app."""

from __future__ import annotations

from collections.abc import Iterable

from nnferry.ir import Graph, Node, Value


def outputs_before(graph: Graph, refused: Iterable[Node]) -> list[str]:
    """The source's names for the last tensors before them. There are none if no layer would be left."""
    dropped = {_outermost(node) for node in refused}
    for node in graph:
        if any(value.producer in dropped for value in node.operands):
            dropped.add(node)
    own_names = dict(zip(graph.outputs, graph.output_names, strict=True))
    pending = [*(value for node in graph if node in dropped for value in node.operands), *graph.outputs]
    names: dict[str, None] = {}
    seen: set[Value] = set()
    for value in pending:
        if value in seen or value.producer is None or value.producer in dropped or value.tracked is not None:
            continue
        seen.add(value)
        if (name := own_names.get(value, value.name)) and not name.endswith("@"):
            names[name] = None
        else:  # lowering made it, so the source has no such tensor
            pending += value.producer.operands
    return list(names)


def _outermost(node: Node) -> Node:
    while node.graph is not None and node.graph.owner is not None:
        node = node.graph.owner
    return node
