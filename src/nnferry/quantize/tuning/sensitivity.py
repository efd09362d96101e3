"""How much each weight matters: the gradient that reaches a layer's results, and the inputs that it had."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnferry.ir import FLOAT32, Array, Graph, Node, Value, Weights
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.quantize.tuning.gradients import Gradients, add_to, carry_back
from nnferry.samples.layerwise import CHUNK_ELEMENTS, LayerwiseRun
from nnferry.wire.mapped import release_pages
from nnferry.wire.scratch import Scratch

_MOST_PLACES = 2048  # of one sample, at which a layer is looked at
_SAMPLED_ROWS = 64


@dataclass
class Sensitivity:
    """A weight's squared error costs its row's figure times its column's. The rows' figures sum to 1."""

    rows: Array
    columns: Array
    emphasis: list[Array] = field(default_factory=list)  # of each place of each sample

    @classmethod
    def even(cls, rows: int, columns: int) -> Sensitivity:
        return cls(np.full(rows, 1 / rows), np.ones(columns))

    @classmethod
    def joined(cls, parts: Sequence[Sensitivity]) -> Sensitivity:
        columns = np.sum([part.columns for part in parts], axis=0)
        rows = np.sum([part.rows * part.columns.sum() for part in parts], axis=0)
        emphasis = [each for part in parts for each in part.emphasis]
        if not 0 < rows.sum() < math.inf:
            return cls(cls.even(len(rows), 1).rows, np.zeros(len(columns)), list(map(np.ones_like, emphasis)))
        return cls(rows / rows.sum(), columns, emphasis)

    def typical_rows(self, weights: Weights) -> Array:
        """A few rows, each drawn as often as it matters."""
        marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS
        rows = weights.rows(np.searchsorted(self.rows.cumsum(), marks).clip(max=len(self.rows) - 1))
        release_pages()
        return rows.reshape(_SAMPLED_ROWS, -1)


def layer_inputs(layer: Node, x: Array) -> Array:
    """[places, columns]: what the layer's weights, as a matrix, multiply."""
    if layer.op == "conv":
        channels, *kernel = layer.input(1).type.static_shape[1:]
        taps = np.tile(np.eye(math.prod(kernel), dtype=FLOAT32), (channels, 1)).reshape(-1, 1, *kernel)
        (x,) = evaluate_op("conv", [x, taps, None], layer.attrs | {"groups": channels})
    return _by_place(layer, x)


def _by_place(layer: Node, array: Array) -> Array:
    array = np.moveaxis(array, 1, -1) if layer.op == "conv" else array
    places = array.reshape(-1, array.shape[-1])
    return places[:: math.ceil(len(places) / _MOST_PLACES) or 1]


def measure(
    graph: Graph,
    layers: Collection[Node],
    feeds: Sequence[Tensors],
    is_language: bool,
    announce: Callable[[str, float], None],
) -> dict[Node, Sensitivity]:
    found: dict[Node, list[Sensitivity]] = {}
    for index, sample in enumerate(feeds):
        announce("measuring", index / len(feeds))
        rng = np.random.default_rng(index)
        for layer, sensitivity in _on_sample(graph, set(layers), sample, is_language, rng).items():
            found.setdefault(layer, []).append(sensitivity)
    return {layer: Sensitivity.joined(parts) for layer, parts in found.items()}


@np.errstate(all="ignore")
def _on_sample(
    graph: Graph, layers: set[Node], feeds: Tensors, is_language: bool, rng: np.random.Generator
) -> dict[Node, Sensitivity]:
    outputs = graph.outputs[:1] if is_language else graph.outputs
    run, scratch = LayerwiseRun(graph, [feeds], outputs), Scratch()
    arrays: dict[Value, Array] = {}
    varying: set[Value] = set()
    for node in run:
        arrays |= {
            x: scratch.keep(run.arrays(x)[0]) for x in node.operands if x not in arrays and not _is_matrix(node, x)
        }
        if node in layers or not varying.isdisjoint(node.operands):
            varying.update(node.outputs)
    gradients: Gradients = {}
    for value in outputs:
        if value.is_float:
            add_to(gradients, value, (_of_logits if is_language else _of_distance)(run.arrays(value)[0], rng))

    found = {}
    for node in reversed(run.nodes):
        if node in layers:
            found[node] = _of_layer(node, arrays, gradients.get(node.output))
        if node.op != "linear" or not is_stored(node.input(1)):
            carry_back(node, arrays, gradients, varying)
        elif (gradient := gradients.pop(node.output, None)) is not None and node.input(0) in varying:
            chunks = real_weights(node.input(1)).chunks(CHUNK_ELEMENTS)
            add_to(gradients, node.input(0), np.asarray(sum(gradient[..., index] @ rows for index, rows in chunks)))
        release_pages()
    return found


def _is_matrix(node: Node, x: Value) -> bool:
    """Those are read a few rows at a time, and never kept."""
    return node.op in ("linear", "gather") and x is node.inputs[node.op == "linear"] and is_stored(x)


def _of_logits(logits: Array, rng: np.random.Generator) -> Array:
    """Of the log-probability of tokens that the model itself draws. Its square estimates twice the KL divergence."""
    rows = logits.reshape(-1, logits.shape[-1])
    for row in rows:
        np.exp(row - row.max(), out=row)
        row /= row.sum()
        row[min(int(np.searchsorted(row.cumsum(), rng.random())), len(row) - 1)] -= 1
    return rows.reshape(logits.shape)


def _of_distance(y: Array, rng: np.random.Generator) -> Array:
    """A random direction, whose square estimates the squared relative error."""
    return np.asarray(
        rng.choice(np.array([-1, 1], FLOAT32), y.shape) / (np.linalg.norm(y[np.isfinite(y)]) or 1), FLOAT32
    )


def _of_layer(layer: Node, arrays: dict[Value, Array], gradient: Array | None) -> Sensitivity:
    if layer.op == "gather":
        rows, columns = layer.input(0).type.static_shape
        energy = np.zeros(columns) if gradient is None else np.square(gradient.reshape(-1, columns)).sum(0, np.float64)
        return Sensitivity(np.full(rows, 1 / rows), np.nan_to_num(energy, posinf=0))
    x = arrays[layer.input(0)]
    if gradient is None:  # past what has no gradient, such as a choice of boxes, only its own error is known
        operands = [x, real_weights(layer.input(1)).load(), None]
        gradient = _of_distance(evaluate_node(layer, operands)[0], np.random.default_rng(0))
    places, inputs = _by_place(layer, gradient), layer_inputs(layer, x)
    emphasis = np.nan_to_num(np.vecdot(places, places) * (gradient.size / max(places.size, 1)), posinf=0)
    rows = np.nan_to_num(np.einsum("pr,pr->r", places, places).astype(np.float64), posinf=0)
    columns = np.nan_to_num((emphasis @ np.square(inputs)).astype(np.float64), posinf=0)
    return Sensitivity(rows / (rows.sum() or 1), columns, [emphasis])
