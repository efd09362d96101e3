"""Refuse tensors that are empty or sized while the model runs, for the runtimes that plan all their memory ahead."""

from __future__ import annotations

from nnferry.backend.rules.empty import is_empty
from nnferry.ir import Graph, Node
from nnferry.support.refusals import Refusals


def is_static(node: Node) -> bool:
    return all(value.type.is_static for value in (*node.operands, *node.outputs))


def dynamic_inputs(graph: Graph) -> list[str]:
    return [value.name or "" for value in graph.inputs if not value.type.is_static]


def refuse_unplanned_sizes(graph: Graph, runtime: str) -> None:
    """Names the nodes at which such sizes arise. Loops of known length must have been unrolled."""
    refusals = Refusals()
    for node in graph:
        inner = (each for subgraph in node.subgraphs for each in subgraph.all_nodes())
        results = [value for each in (node, *inner) for value in each.outputs]
        if all(x.type.is_static for x in node.operands) and not all(y.type.is_static for y in results):
            refusals.add("a size that depends on the data", node.source or node.op)
    ends = [*((x, x.name or "") for x in graph.inputs), *zip(graph.outputs, graph.output_names, strict=True)]
    for value, name in ends:
        if is_empty(value):
            refusals.add("an empty tensor", name)
    refusals.raise_if_any(f"{runtime} cannot run", "cut the graph before it with --output, and do the rest in the app")
