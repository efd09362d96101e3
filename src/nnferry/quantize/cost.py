"""What a plan costs, measured with the NumPy evaluator against the float graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from nnferry.ir import INT8, Array, Graph, Node, Quantization, Value
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import is_dynamic, is_stored, real_numbers, real_weights
from nnferry.quantize.activations import activations_after
from nnferry.quantize.layers import last_layers
from nnferry.quantize.plan import Plan
from nnferry.quantize.weights import Stored
from nnferry.samples.dataset import Sample, evenly_spaced
from nnferry.samples.detections import output_loss, selections
from nnferry.samples.generate import POSITIVE, SIGNED, InputTooLargeError, seeded_feeds
from nnferry.samples.hints import switch_values
from nnferry.samples.metrics import Expected
from nnferry.samples.pinning import random_values
from nnferry.samples.running import EvaluationError, run
from nnferry.samples.sizes import SizeSearch

_MOST_SAMPLES = 4
_SIZES_TRIED = 3
_LARGEST_SEEDED_INPUT = 1 << 26  # elements
_LARGEST_MEASURED_RESULT = 1 << 28


def _seeded(graph: Graph) -> tuple[Tensors, Tensors]:
    """The first random inputs that give finite outputs, and those outputs."""
    if any(isinstance(value.size, int) and value.size > _LARGEST_SEEDED_INPUT for value in graph.inputs):
        raise EvaluationError("the inputs are too large to make up")
    computed = (value for node in graph.all_nodes() for value in node.outputs if not is_stored(value))
    if any(isinstance(value.size, int) and value.size > _LARGEST_MEASURED_RESULT for value in computed):
        raise EvaluationError("a tensor is too large to compute")
    switches, problem = switch_values(graph, 0), EvaluationError("no sizes were found that the model takes")
    for sizes in islice(SizeSearch(graph, switches, {}), _SIZES_TRIED):
        for style in (SIGNED, POSITIVE):
            try:
                feeds = seeded_feeds(graph, sizes, switches, style, 0)
                results = run(graph, feeds)
            except (EvaluationError, InputTooLargeError) as error:
                problem = EvaluationError(str(error))
                continue
            if style == POSITIVE or not any(np.isnan(result).any() for result in results.values()):
                return feeds, results
    raise problem


@dataclass(frozen=True)
class ErrorEstimator:
    graph: Graph
    feeds: list[Tensors]
    expected: list[Tensors]  # without the outputs that depend on random numbers
    data: str  # what the feeds are, in words

    @classmethod
    def on(cls, graph: Graph, samples: Sequence[Sample]) -> ErrorEstimator:
        """Without samples, on seeded inputs. Raises EvaluationError if the model takes none."""
        if samples:
            feeds = [sample.feeds(graph.inputs) for sample in evenly_spaced(samples, _MOST_SAMPLES)]
            answers = [run(graph, item) for item in feeds]
            data = f"{len(feeds)} calibration sample{'s' if len(feeds) > 1 else ''}"
        else:
            seeded, results = _seeded(graph)
            feeds = [seeded]
            answers = [results]
            data = "a random input"
        random = random_values(graph, feeds[0])
        return cls(graph, feeds, [{name: item[name] for name in item if name not in random} for item in answers], data)

    def output_errors(self, plan: Plan) -> dict[str, float]:
        """Each output's mean over the samples."""
        graph = self.graph
        values, selected = dict(zip(graph.output_names, graph.outputs, strict=True)), selections(graph)
        with plan.applied(graph):
            pairs = [
                (run(graph, feeds, compute=_with_dynamic_rounding), want)
                for feeds, want in zip(self.feeds, self.expected, strict=True)
            ]

        def mean(name: str) -> float:
            losses = (
                output_loss(got[name], want[name], values[name], is_selection=name in selected) for got, want in pairs
            )
            return float(np.mean([1.0 if loss is None else loss for loss in losses]))

        return {name: mean(name) for name in self.expected[0]}

    def layer_errors(self, plan: Plan) -> dict[Node, float]:
        """Each layer's own error, on exact operands. In a branch or a loop, that of its weights."""
        errors = weight_errors(plan)
        stored: dict[Node, dict[int, Stored]] = {}
        for weight, item in plan.weights.items():
            stored.setdefault(weight.node, {})[weight.position] = item
        arrays: dict[Value, Array] = {}
        readers: dict[Value, set[Node]] = {}
        last = set(last_layers(self.graph))

        def observe(value: Value, array: Array) -> None:
            if not is_stored(value) and (layers := {user for user in value.users if user in stored}):
                arrays[value], readers[value] = array, layers
            if (node := value.producer) in stored and node and value is node.output:
                got, want = _layer_results(node, arrays, stored[node], plan, array)
                errors[node] = Expected(want).loss(got, by_part=node in last)
                for operand in filter(readers.__contains__, node.operands):
                    readers[operand].discard(node)
                    if not readers[operand]:
                        del arrays[operand], readers[operand]

        run(self.graph, self.feeds[0], observe)
        return errors


def _with_dynamic_rounding(node: Node, operands: list[Any]) -> list[Array]:
    """As LiteRT and MNN do it: each row of a linear layer's input, or each image, gets a scale of its own."""
    if node.op in ("linear", "conv") and is_dynamic(node.input(1)) and (x := operands[0]).size:
        shared = -1 if node.op == "linear" else tuple(range(1, x.ndim))
        with np.errstate(all="ignore"):
            step = (x.max(shared, keepdims=True, initial=0) - x.min(shared, keepdims=True, initial=0)) / 255
            operands = [np.where(step > 0, np.rint(x / step) * step, x), *operands[1:]]
    return evaluate_node(node, operands, _with_dynamic_rounding)


def weight_errors(plan: Plan) -> dict[Node, float]:
    return {weight.node: stored.error for weight, stored in plan.weights.items()}


def _layer_results(
    node: Node, arrays: dict[Value, Array], stored: dict[int, Stored], plan: Plan, want: Array
) -> tuple[Array, Array]:
    """With and without the plan's rounding, after any activation that is fused into the layer."""

    def operand(position: int, value: Value | None) -> Array | None:
        if value is None:
            return None
        if position in stored:
            return real_numbers(stored[position].data.array(), params=stored[position].params)
        if is_stored(value):
            return real_weights(value).load()
        return _fake_quantized(arrays[value], plan.activations.operands.get((node, position)))

    got = evaluate_op(node.op, [operand(*item) for item in enumerate(node.inputs)], node.attrs)[0]
    result = node.output
    for activation in activations_after(node):
        got, want = (evaluate_op(activation.op, [array], activation.attrs)[0] for array in (got, want))
        result = activation.output
    return _fake_quantized(got, plan.activations.results.get(result)), want


def _fake_quantized(array: Array, qparams: Quantization | None) -> Array:
    if qparams is None:
        return array
    return real_numbers(evaluate_op("quantize", [array], {"params": qparams, "dtype": INT8})[0], params=qparams)
