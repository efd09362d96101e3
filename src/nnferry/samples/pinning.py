"""Learn about a graph by applying it again to inputs of known size, or known value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnferry.errors import Error
from nnferry.ir import OPS, Array, Builder, Dim, Graph, Node, ShapeError, Value, constant
from nnferry.ops.control import inline

_MOST_SETTINGS = 8  # a float input this small may hold settings, such as the strength of noise


def pinned(graph: Graph, shapes: Mapping[str, Sequence[Dim]], values: Mapping[str, Array]) -> Graph:
    """A copy with these input shapes, in which some inputs are constants. An Error if the model cannot take them."""
    copy = Graph()
    arguments = []
    for value in graph.inputs:
        name = value.name or ""
        declared = copy.add_input(value.type.with_shape(shapes.get(name, value.shape)), name)
        arguments.append(constant(values[name]) if name in values else declared)
    try:
        results = inline(Builder(copy), graph, arguments)
    except (IndexError, ValueError) as error:  # folding met an index or a size that is out of range
        raise ShapeError(str(error)) from error
    for result, name in zip(results, graph.output_names, strict=True):
        copy.add_output(result, name)
    return copy


def random_values(graph: Graph, feeds: Mapping[str, Array]) -> set[str]:
    """The names of the outputs and inner tensors that random numbers reach, on these inputs."""
    if not _draws_numbers(graph):
        return set()
    shapes = {name: array.shape for name, array in feeds.items()}
    try:
        copy = pinned(graph, shapes, {name: array for name, array in feeds.items() if _is_settings(array)})
    except Error:
        copy = graph
    reached: set[Value] = set()
    for node in copy:
        if _is_random(node) or (not reached.isdisjoint(node.inputs) and not _multiplies_by_zero(node)):
            reached.update(node.outputs)
    outputs = {name for value, name in zip(copy.outputs, copy.output_names, strict=True) if value in reached}
    return outputs | {value.name for value in reached if value.name}


def silence_noise(graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Where settings scale the model's noise, as in speech synthesis: zeros for those, and ones for the others."""
    settings = {name: np.zeros_like(array) for name, array in feeds.items() if _is_settings(array)}
    if not settings or not _draws_numbers(graph):
        return {}

    def noisy_outputs(changes: Mapping[str, Array]) -> set[str]:
        return random_values(graph, {**feeds, **changes}).intersection(graph.output_names)

    fewest = noisy_outputs(settings)
    if not fewest < noisy_outputs({}):
        return {}
    for array in settings.values():
        for position in range(array.size):
            array.flat[position] = 1
            if noisy_outputs({name: item.copy() for name, item in settings.items()}) != fewest:
                array.flat[position] = 0
    return settings


def _is_settings(array: Array) -> bool:
    return array.dtype.kind == "f" and array.ndim <= 1 and array.size <= _MOST_SETTINGS


def _draws_numbers(graph: Graph) -> bool:
    return any(OPS[node.op].random for node in graph.all_nodes())


def _is_random(node: Node) -> bool:
    return OPS[node.op].random or any(map(_draws_numbers, node.subgraphs))


def _multiplies_by_zero(node: Node) -> bool:
    return node.op == "mul" and any(value.scalar() == 0 for value in node.operands)
