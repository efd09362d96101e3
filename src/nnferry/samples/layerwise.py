"""Run several samples through a graph together, a node at a time. A large matrix is read once, a few rows at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from nnferry.errors import Error
from nnferry.ir import FLOAT32, Array, Graph, Node, Value, Weights
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.samples.running import EvaluationError
from nnferry.wire.mapped import release_pages

CHUNK_ELEMENTS = 1 << 20


class LayerwiseRun:
    """Iterating gives each node that the wanted values need, just before it is computed."""

    def __init__(self, graph: Graph, feeds: Sequence[Tensors], wanted: Sequence[Value]) -> None:
        self.nodes = _needed(graph, wanted)
        self.substitutes: dict[Value, Weights] = {}  # for constants, from now on
        self._count = len(feeds)
        self._arrays = {
            value: [np.asarray(each[value.name or ""], value.dtype) for each in feeds] for value in graph.inputs
        }
        self._readers = Counter([*wanted, *(value for node in self.nodes for value in node.operands)])

    def arrays(self, value: Value) -> list[Array]:
        """One for each sample. They last until the value's last reader has been computed."""
        return [self.weights(value).load()] * self._count if is_stored(value) else self._arrays[value]

    def weights(self, value: Value) -> Weights:
        return self.substitutes.get(value) or real_weights(value)

    def finish(self) -> LayerwiseRun:
        for _ in self:
            pass
        return self

    def __iter__(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            try:
                results = self._compute(node)
            except (Error, IndexError, ValueError, MemoryError) as error:  # NumPy's ways of refusing an input
                raise EvaluationError(str(error) or type(error).__name__) from error
            for position, value in enumerate(node.outputs):
                if self._readers[value]:
                    self._arrays[value] = [np.asarray(each[position], value.dtype) for each in results]
            self._readers.subtract(node.operands)
            for value in node.operands:
                if not self._readers[value]:
                    self._arrays.pop(value, None)
            release_pages()

    def _compute(self, node: Node) -> list[list[Array]]:
        if node.op == "gather" and is_stored(table := node.input(0)) and node.attrs["axis"] == 0:
            rows = self.weights(table).rows
            return [[rows(ids.ravel()).reshape(*ids.shape, *table.shape[1:])] for ids in self.arrays(node.input(1))]
        if node.op == "linear" and is_stored(node.input(1)) and not node.attrs and node.output.dtype == FLOAT32:
            return [[y] for y in self._products(node)]
        columns = [[None] * self._count if value is None else self.arrays(value) for value in node.inputs]
        return [evaluate_node(node, operands) for operands in zip(*columns, strict=True)]

    def _products(self, node: Node) -> list[Array]:
        inputs, weights = self.arrays(node.input(0)), self.weights(node.input(1))
        results = [np.empty((*x.shape[:-1], weights.shape[0]), FLOAT32) for x in inputs]
        with np.errstate(all="ignore"):
            for index, rows in weights.chunks(CHUNK_ELEMENTS):
                for x, y in zip(inputs, results, strict=True):
                    y[..., index] = x @ rows.T
            if bias := node.optional_input(2):
                for y, addend in zip(results, self.arrays(bias), strict=True):
                    y += addend
        return results


def _needed(graph: Graph, wanted: Sequence[Value]) -> list[Node]:
    values, nodes = set(wanted), []
    for node in reversed(graph):
        if not values.isdisjoint(node.outputs) and not is_stored(node.output):
            values.update(node.operands)
            nodes.append(node)
    return nodes[::-1]
