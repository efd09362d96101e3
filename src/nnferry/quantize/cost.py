"""What a plan costs, measured with the NumPy evaluator against the float graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnferry.ir import INT8, Array, Graph, Node, Quantization, Value
from nnferry.ir.builder import evaluate_op
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import is_stored, real_numbers, real_weights
from nnferry.quantize.activations import activations_after
from nnferry.quantize.plan import Plan
from nnferry.quantize.ranges import EvaluationError, run
from nnferry.quantize.weights import Stored
from nnferry.samples.calibration import Sample, evenly_spaced
from nnferry.samples.generate import seeded_feeds
from nnferry.samples.hints import switch_values
from nnferry.samples.metrics import difference
from nnferry.samples.pinning import random_values
from nnferry.samples.sizes import SizeSearch

_MOST_SAMPLES = 4
_SIZES_TRIED = 3
_LARGEST_SEEDED_INPUT = 1 << 26  # elements
_LARGEST_MEASURED_RESULT = 1 << 28


def _seeded(graph: Graph) -> tuple[Tensors, list[Array]]:
    """The first random inputs that give finite outputs, and those outputs."""
    if any(isinstance(value.size, int) and value.size > _LARGEST_SEEDED_INPUT for value in graph.inputs):
        raise EvaluationError("the inputs are too large to make up")
    computed = (value for node in graph.all_nodes() for value in node.outputs if not is_stored(value))
    if any(isinstance(value.size, int) and value.size > _LARGEST_MEASURED_RESULT for value in computed):
        raise EvaluationError("a tensor is too large to compute")
    switches, problem = switch_values(graph, 0), EvaluationError("no sizes were found that the model takes")
    for sizes in islice(SizeSearch(graph, switches, {}), _SIZES_TRIED):
        for style in ("signed", "positive"):
            feeds = seeded_feeds(graph, sizes, switches, style, 0)
            try:
                results = run(graph, feeds)
            except EvaluationError as error:
                problem = error
                continue
            if style == "positive" or not any(np.isnan(result).any() for result in results):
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
            feeds = [sample.feeds(graph) for sample in evenly_spaced(samples, _MOST_SAMPLES)]
            answers = [dict(zip(graph.output_names, run(graph, item), strict=True)) for item in feeds]
            data = f"{len(feeds)} calibration sample{'s' if len(feeds) > 1 else ''}"
        else:
            seeded, results = _seeded(graph)
            feeds = [seeded]
            answers = [dict(zip(graph.output_names, results, strict=True))]
            data = "a random input"
        random = random_values(graph, feeds[0])
        return cls(graph, feeds, [{name: item[name] for name in item if name not in random} for item in answers], data)

    def output_errors(self, plan: Plan) -> dict[str, float]:
        """Each output's mean over the samples."""
        with plan.applied(self.graph):
            results = [dict(zip(self.graph.output_names, run(self.graph, item), strict=True)) for item in self.feeds]
        pairs = list(zip(results, self.expected, strict=True))
        return {name: float(np.mean([_error(got[name], want[name]) for got, want in pairs])) for name in pairs[0][1]}

    def layer_errors(self, plan: Plan) -> dict[Node, float]:
        """Each layer's own error, on exact operands. In a branch or a loop, that of its weights."""
        errors = weight_errors(plan)
        stored: dict[Node, dict[int, Stored]] = {}
        for weight, item in plan.weights.items():
            stored.setdefault(weight.node, {})[weight.position] = item
        arrays: dict[Value, Array] = {}
        readers: dict[Value, set[Node]] = {}

        def observe(value: Value, array: Array) -> None:
            if not is_stored(value) and (layers := {user for user in value.users if user in stored}):
                arrays[value], readers[value] = array, layers
            if (node := value.producer) in stored and node and value is node.output:
                errors[node] = _layer_error(node, arrays, stored[node], plan, array)
                for operand in filter(readers.__contains__, node.operands):
                    readers[operand].discard(node)
                    if not readers[operand]:
                        del arrays[operand], readers[operand]

        run(self.graph, self.feeds[0], observe)
        return errors


def weight_errors(plan: Plan) -> dict[Node, float]:
    return {weight.node: stored.error for weight, stored in plan.weights.items()}


def _layer_error(node: Node, arrays: dict[Value, Array], stored: dict[int, Stored], plan: Plan, want: Array) -> float:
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
    return _error(_fake_quantized(got, plan.activations.results.get(result)), want)


def _fake_quantized(array: Array, qparams: Quantization | None) -> Array:
    if qparams is None:
        return array
    return real_numbers(evaluate_op("quantize", [array], {"params": qparams, "dtype": INT8})[0], params=qparams)


def _error(got: Array, want: Array) -> float:
    """The relative L2 distance; for integers, the share that differs."""
    return difference(got, want).typical if got.shape == want.shape else 1.0
