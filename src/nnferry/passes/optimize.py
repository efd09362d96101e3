"""The target-independent optimisation that every model goes through after reading."""

from __future__ import annotations

from nnferry.ir import Graph
from nnferry.passes.layout import optimize_layout
from nnferry.passes.simplify import simplify
from nnferry.passes.size_arithmetic import rebuild_size_arithmetic


def optimize(graph: Graph) -> None:
    rebuild_size_arithmetic(graph)
    simplify(graph)
    optimize_layout(graph)
