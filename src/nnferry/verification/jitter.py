"""Evaluate a graph with the rounding errors that a right runtime may make, to learn how far they move its outputs.

Every disturbance is stronger than the real one, so that a handful of runs bounds it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnferry.backend.int8.fake_quantize import LAYERS, MOVES
from nnferry.formats.base import Runtime
from nnferry.ir import FLOAT16, FLOAT32, Array, Graph, Node, Quantization, Value
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import is_stored, spread, stored_form
from nnferry.samples.metrics import computing_node, computing_op
from nnferry.verification.engines import Evaluator

_INPUTS = 3e-4  # relative
_SUMS = 5e-5  # relative
_HALF_PRECISION = 1e-3  # relative
_GELU = 5e-4  # absolute
_HYBRID = 0.8 / 127  # of the largest activation that shares a scale
_SLACK = 0.6  # steps
_DITHER = 0.7  # steps
_RECURRENT = ("lstm", "gru", "rnn")


@dataclass(frozen=True)
class Jitter:
    """What the two sides of a comparison may do, besides rounding floats and quantised values."""

    approximates_gelu: bool = False
    quantizes_activations: bool = False  # where they meet integer weights
    slack: Mapping[Value, Callable[[], Array]] = field(default_factory=dict)
    has_one_scale: bool = False  # for all the input of a dynamically quantised layer, not one for each row

    @classmethod
    def of(cls, approximates_gelu: bool, *runtimes: Runtime) -> Jitter:
        quantizes = any(runtime.quantizes_activations for runtime in runtimes)
        return cls(approximates_gelu, quantizes, {}, any(runtime.has_one_dynamic_scale for runtime in runtimes))


class JitteredEvaluator:
    def __init__(self, graph: Graph, jitter: Jitter, seed: int) -> None:
        self._graph = graph
        self._jitter = jitter
        self._rng = np.random.default_rng(seed)
        self._wave = self._rng.uniform((1, 0), (4, 2 * np.pi)).tolist()

    def run(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        nudged = {value.name or "": self._nudged(value, feeds[value.name or ""]) for value in self._graph.inputs}
        return Evaluator(self._graph, self._compute).run(nudged, names)

    def tensor_names(self) -> list[str]:
        return []

    def _nudged(self, value: Value, array: Array) -> Array:
        if value.is_float:
            return self._shaken(array, _INPUTS * np.abs(array))
        if value.type.quant is None:
            return array
        limits = np.iinfo(array.dtype)
        return np.asarray(np.clip(np.rint(array + self._noise(array)), limits.min, limits.max), array.dtype)

    def _compute(self, node: Node, operands: list[Any]) -> list[Array]:
        with np.errstate(all="ignore"):
            slack = self._jitter.slack
            operands = [
                array + self._noise(array) * _SLACK * slack[value]() if value and value in slack else array
                for value, array in zip(node.inputs, operands, strict=True)
            ]
            if node.op == "quantize" and not is_stored(node.input(0)):
                operands[0] = self._dithered(operands[0], node)
            elif node.op == "round":  # as a dynamically quantised model spells it
                operands[0] = self._shaken(operands[0], _INPUTS * np.abs(operands[0]))
            elif (params := _hybrid_weights(node)) and (params.dynamic or self._jitter.quantizes_activations):
                shared = tuple(range(1, node.input(0).rank)) if node.op.startswith("conv") else (-1,)
                shared = tuple(range(node.input(0).rank)) if params.dynamic and self._jitter.has_one_scale else shared
                largest = np.abs(operands[0]).max(shared, keepdims=True, initial=0)
                operands[0] = self._shaken(operands[0], _HYBRID * largest)
            return [self._result(node, np.asarray(array)) for array in evaluate_node(node, operands, self._compute)]

    def _result(self, node: Node, array: Array) -> Array:
        if array.dtype.kind != "f" or node.op in MOVES or node.subgraphs:
            return array
        if array.dtype == FLOAT16:
            return self._shaken(array, _HALF_PRECISION * np.abs(array))
        if node.op in _RECURRENT and _hybrid_weights(node):  # its state is rounded at each step, like its input
            return self._shaken(array, _HYBRID * np.abs(array).max(initial=0))
        if node.op in LAYERS:
            return self._shaken(array, _SUMS * np.abs(array))
        if node.op in ("gelu", "erf") and self._jitter.approximates_gelu:
            pace, phase = self._wave  # an approximation errs alike for like operands, so its errors do not cancel
            return np.asarray(
                array + _GELU * np.sin(pace * array + phase) * np.minimum(np.abs(array) * 8, 1), array.dtype
            )
        return array

    def _dithered(self, array: Array, node: Node) -> Array:
        """Integer kernels round differently, but agree on what is a whole number of steps already."""
        step = spread(node.attrs["params"], node.attrs["params"].scale, array.shape)
        is_off_grid = np.abs(array / step - np.rint(array / step)) > 1e-3
        return np.asarray(array + self._noise(array) * _DITHER * step * is_off_grid, array.dtype)

    def _shaken(self, array: Array, amount: Array | float) -> Array:
        """Whole numbers stay, since they are counts, masks or what a ReLU left."""
        with np.errstate(all="ignore"):
            return np.where(array == np.rint(array), array, array + self._noise(array) * amount).astype(array.dtype)

    def _noise(self, like: Array) -> Array:
        return np.asarray(self._rng.random(like.shape, FLOAT32) * 2 - 1)


def _hybrid_weights(node: Node) -> Quantization | None:
    if node.op not in (*LAYERS, *_RECURRENT) or computing_op(node.input(0), ()) == "dequantize":
        return None
    weights = computing_node(node.input(1), ())
    stored = stored_form(weights.output if weights else None)
    params = stored[1] if stored else None
    return params if params and (params.dynamic or node.op in LAYERS) else None
