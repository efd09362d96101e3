"""Run a list of named passes, as `optimize` and every target's `lower` do."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnferry.ir import Graph
from nnferry.support.record import Record

# Each is called with the graph and the pass's name after every pass. Tests put `ir.check` here.
OBSERVERS: list[Callable[[Graph, str], None]] = []


class Pass(Record):
    name: str
    run: Callable[[Graph], object]  # it rewrites the graph in place


def run_passes(graph: Graph, passes: Iterable[Pass]) -> None:
    for each in passes:
        each.run(graph)
        for observe in OBSERVERS:
            observe(graph, each.name)


def if_changed(first: Callable[[Graph], bool], then: Callable[[Graph], object]) -> Callable[[Graph], None]:
    """Two steps as one pass. The second runs only if the first tells that it changed the graph."""

    def run(graph: Graph) -> None:
        if first(graph):
            then(graph)

    return run
