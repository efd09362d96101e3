"""Refuse tensors that are sized while the model runs, for the runtimes that plan all their memory ahead."""

from __future__ import annotations

from nnferry.formats.tflite.writer.emitter import Subgraph
from nnferry.ir import Graph
from nnferry.support.refusals import Refusals


def dynamic_inputs(graph: Graph) -> list[str]:
    return [value.name or "" for value in graph.inputs if not value.type.is_static]


def refuse_sizes_from_data(main: Subgraph, runtime: str) -> None:
    """Names the operators at which such sizes arise."""
    refusals = Refusals()
    for operator in main.operators:
        inner = [
            each
            for option in operator.options.values()
            if isinstance(option, Subgraph)
            for each in option.all_operators()
        ]
        results = [value for each in (operator, *inner) for value in each.outputs]
        has_fixed_operands = all(value.type.is_static for value in operator.inputs if value)
        if has_fixed_operands and not all(value.type.is_static for value in results):
            refusals.add("a size that depends on the data", operator.source)
    refusals.raise_if_any(f"{runtime} cannot run", "cut the graph before it with --output, and do the rest in the app")
