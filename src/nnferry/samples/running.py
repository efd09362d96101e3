"""Run a graph on named inputs with the NumPy evaluator, holding one layer's weights at a time."""

from __future__ import annotations

from collections.abc import Mapping

from nnferry.errors import Error
from nnferry.ir import Array, Graph, Value
from nnferry.ir.evaluate import Compute, Observer, evaluate_graph
from nnferry.ir.types import Tensors
from nnferry.wire.mapped import release_pages


class EvaluationError(Error):
    """The evaluator cannot run the graph on these inputs."""


def run(
    graph: Graph, feeds: Mapping[str, Array], observe: Observer | None = None, compute: Compute | None = None
) -> Tensors:
    def watch(value: Value, array: Array) -> None:
        if observe:
            observe(value, array)
        release_pages()

    try:
        results = evaluate_graph(graph, [feeds[value.name or ""] for value in graph.inputs], watch, compute)
    except (Error, IndexError, ValueError, MemoryError) as error:  # NumPy's ways of refusing an input
        raise EvaluationError(str(error) or type(error).__name__) from error
    return dict(zip(graph.output_names, results, strict=True))
