from __future__ import annotations

from nnferry.ir import Graph
from nnferry.passes.rewrite import remove_dead_nodes


def simplify(graph: Graph) -> None:
    remove_dead_nodes(graph)
