"""Outputs that join tensors of unlike magnitude, such as a detector's boxes in pixels and its scores in [0, 1].

Judged as a whole, the small part could be anything. So each part is measured against its own magnitude.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array, Graph, Value
from nnferry.ir.builder import evaluate_op
from nnferry.ir.types import Tensors
from nnferry.samples.metrics import SMALLEST_SCALE, STANDS_FOR_INFINITY
from nnferry.samples.pinning import pinned

JOINING_OPS: Final = ("concat", "reshape", "transpose", "squeeze", "unsqueeze", "identity")

_FEWEST_ELEMENTS = 16  # a smaller part may be near zero by chance


def part_scales(graph: Graph, feeds: Mapping[str, Array], expected: Mapping[str, Array]) -> Tensors:
    """For each joined float output, the magnitude of the part that each element belongs to."""
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    joined = [name for name, value in outputs.items() if value.is_float and _is_joined(value)]
    if any(not outputs[name].type.is_static for name in joined):
        try:
            graph = pinned(graph, {name: array.shape for name, array in feeds.items()}, {})
        except Error:
            return {}
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    return {
        name: _magnitudes(_labels(graph, outputs[name]), expected[name])
        for name in joined
        if outputs[name].shape == expected[name].shape
    }


def rescaled(tensors: Mapping[str, Array], scales: Mapping[str, Array]) -> Tensors:
    results = dict(tensors)
    for name, array in tensors.items():
        if name in scales and array.shape == scales[name].shape and array.dtype.kind == "f":
            results[name] = np.where(
                np.abs(array.astype(np.float64)) < STANDS_FOR_INFINITY, array / scales[name], array
            )
    return results


def _is_joined(value: Value) -> bool:
    while (node := value.made_by(*JOINING_OPS)) and node.op != "concat":
        value = node.input(0)
    return node is not None


def _labels(graph: Graph, output: Value) -> Array:
    """Number the parts, and move the numbers as the graph moves the elements."""
    wanted, steps = {output}, []
    for node in reversed(graph):
        data = node.operands if node.op == "concat" else node.operands[:1]
        if node.op in JOINING_OPS and node.output in wanted and all(value.type.is_static for value in data):
            wanted.update(data)
            steps.append((node, data))
    labels: dict[Value, Array] = {}

    def label(value: Value) -> Array:
        return labels.setdefault(value, np.broadcast_to(np.int32(len(labels)), value.type.static_shape))

    for node, data in reversed(steps):
        operands = [label(value) for value in data]
        if node.op == "reshape":
            labels[node.output] = operands[0].reshape(node.output.type.static_shape)
        else:
            labels[node.output] = evaluate_op(node.op, operands, node.attrs)[0]
    return label(output)


def _magnitudes(labels: Array, want: Array) -> Array:
    sizes = np.abs(want.astype(np.float64)).ravel()
    sizes[~(sizes < STANDS_FOR_INFINITY)] = 0
    counts = np.bincount(labels.ravel())
    largest = np.full(len(counts), SMALLEST_SCALE)
    np.maximum.at(largest, labels.ravel(), sizes)
    largest[counts < _FEWEST_ELEMENTS] = largest.max(initial=0)
    return np.asarray(largest[labels])
