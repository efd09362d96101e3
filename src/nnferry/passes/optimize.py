"""The target-independent optimisation that every model goes through after reading."""

from __future__ import annotations

from nnferry.ir import Graph
from nnferry.passes.simplify import simplify


def optimize(graph: Graph) -> None:
    simplify(graph)
