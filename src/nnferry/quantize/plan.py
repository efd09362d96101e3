"""Put `quantize` and `dequantize` into a graph, in a way that can be taken back after measuring."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nnferry.backend.quant_support import Weight
from nnferry.ir import FLOAT32, INT8, INT32, Builder, Graph, Node, Quantization, TensorType, Value
from nnferry.ops.quantization import integer_bias, real_weights
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.quantize.activations import ActivationQParams
from nnferry.quantize.weights import Stored

_Edit = tuple[Node, int, Value]  # an operand, and what it was


@dataclass(frozen=True)
class Plan:
    weights: dict[Weight, Stored]
    activations: ActivationQParams

    def apply(self, graph: Graph) -> None:
        self._edit(graph)
        remove_dead_nodes(graph)

    @contextmanager
    def applied(self, graph: Graph) -> Iterator[None]:
        edits = self._edit(graph)
        try:
            yield
        finally:
            for node, position, value in reversed(edits):
                node.set_input(position, value)
            remove_dead_nodes(graph)

    def _edit(self, graph: Graph) -> list[_Edit]:
        edits: list[_Edit] = []

        def redirect(node: Node, position: int, value: Value) -> None:
            edits.append((node, position, node.input(position)))
            node.set_input(position, value)

        for (node, position), qparams in self.activations.operands.items():
            if self.activations.results.get(node.input(position)) != qparams:
                redirect(node, position, _fake_quantized(_before(node), node.input(position), qparams))
        for value, qparams in self.activations.results.items():
            uses, producer = list(value.uses), value.producer or graph.sink
            rounded = _fake_quantized(Builder(graph, producer.next, source=producer.source), value, qparams)
            for node, position in uses:
                redirect(node, position, rounded)
        for weight, stored in self.weights.items():
            node = weight.node
            redirect(node, weight.position, _before(node).dequantize(stored.data, params=stored.params))
            if (bias := self._bias(node, stored)) is not None:
                redirect(node, 2, bias)
        return edits

    def _bias(self, node: Node, weights: Stored) -> Value | None:
        """Integer kernels add the bias to their sums, so it takes the scale of those."""
        qparams = self.activations.operands.get((node, 0))
        if qparams is None or weights.params is None or node.inputs[2] is None:
            return None
        scale = np.asarray(qparams.scale * weights.params.scale, FLOAT32)
        if scale.size not in (1, node.input(2).size):
            return None
        if (integers := integer_bias(real_weights(node.inputs[2]).load(), scale)) is None:
            return None
        params = Quantization(scale, np.zeros(scale.shape, INT32), 0 if scale.ndim else None)
        return _before(node).dequantize(integers, params=params)


def _before(node: Node) -> Builder:
    assert node.graph is not None
    return Builder(node.graph, node, source=node.source)


def _fake_quantized(b: Builder, x: Value, qparams: Quantization) -> Value:
    return b.dequantize(b.quantize(x, params=qparams, dtype=INT8), params=qparams)


def expose_integers(graph: Graph, activations: ActivationQParams, outputs: list[Value]) -> None:
    """After `apply`: leave quantising the inputs and dequantising the outputs to the application."""
    for value in graph.inputs:
        if (qparams := activations.results.get(value)) is not None:
            for user in value.users:
                user.output.replace_uses_with(value)
            value.type = TensorType(INT8, value.shape, qparams)
    for position, value in enumerate(outputs):
        if value in activations.results and (node := graph.outputs[position].producer) is not None:
            graph.sink.set_input(position, node.input(0))
    remove_dead_nodes(graph)
