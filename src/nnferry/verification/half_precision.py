"""Find out, from the inputs that a file is verified on, whether it would be wrong in half precision, and where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnferry.backend.half.hazards import layer_name
from nnferry.backend.half.limits import LARGEST, SMALLEST_NORMAL, magnitude
from nnferry.ir import Array, Graph, Node, Value
from nnferry.ir.evaluate import Compute, evaluate_node
from nnferry.ir.types import Tensors
from nnferry.options import HalfPrecision
from nnferry.samples.dataset import evenly_spaced
from nnferry.samples.detections import output_loss
from nnferry.verification.candidate import Candidate
from nnferry.verification.engines import Evaluator, Subject
from nnferry.verification.half_arithmetic import HalfArithmetic
from nnferry.verification.judge import Output, outputs_of
from nnferry.verification.trials import Trial

_HARMFUL = 0.03  # the loss of an output, and the error of an inner tensor
_MOST_SAMPLES = 3
_LOUDER = 8  # times the first trial's inputs
_GLIMPSED = 4096  # elements of each tensor
_JUMPING = ("floor", "ceil", "round", "sign", "fake_quantize", "mod", "fmod", "floor_div")


class _Glimpse(NamedTuple):
    elements: Array
    magnitude: float


class _Recorder:
    """A `compute` that keeps a little of every result. Inside a loop, that is the one of the largest magnitude."""

    def __init__(self, compute: Compute | None = None) -> None:
        self._compute = compute
        self.seen: dict[Value, _Glimpse] = {}

    def __call__(self, node: Node, operands: list[Any]) -> list[Array]:
        results = self._compute(node, operands) if self._compute else evaluate_node(node, operands, self)
        given = ((x, array) for x, array in zip(node.inputs, operands, strict=True) if x and x.graph and not x.producer)
        for value, array in (*given, *zip(node.outputs, results, strict=True)):
            numbers = np.asarray(array, None if value.is_float else np.float64)
            if (size := magnitude(numbers)) >= self.seen.get(value, _Glimpse(numbers, 0)).magnitude:
                elements = numbers.flat[:: 1 + numbers.size // _GLIMPSED | 1]
                self.seen[value] = _Glimpse(
                    elements if np.isfinite(numbers).all() else np.append(elements, np.inf), size
                )
        return results


@dataclass(frozen=True)
class HalfPrecisionCheck:
    half: HalfPrecision
    source: Graph
    trials: Sequence[Trial]
    file: Candidate  # for its interface

    def warning(self, lowered: Graph) -> str | None:
        """None if no trial shows harm. RunError if the evaluator cannot tell."""
        for trial in self._chosen:
            if cause := self._cause(lowered, trial):
                return self.half.warning(cause if trial.sample else f"on made-up inputs, {cause}")
        return None

    def magnitudes(self, graph: Graph) -> dict[Value, float]:
        """The largest that each tensor reaches in float32."""
        recorder = _Recorder()
        for trial in self._chosen:
            self._run(graph, trial, recorder)
        return {value: glimpse.magnitude for value, glimpse in recorder.seen.items()}

    @cached_property
    def _chosen(self) -> list[Trial]:
        """Made-up trials differ little, unless one is far louder. The evaluator is slow, so few are taken."""
        if not self.trials:
            return []
        first, loudest = self.trials[0], max(self.trials, key=_loudness)
        if first.sample:
            return list(dict.fromkeys([*evenly_spaced(self.trials, _MOST_SAMPLES), loudest]))
        return [first, loudest] if _loudness(loudest) > _LOUDER * _loudness(first) else [first]

    def _run(self, graph: Graph, trial: Trial, compute: Compute) -> Tensors:
        file = self.file
        return Subject(Evaluator(graph, compute), file.inputs, file.outputs, file.edges, file.qparams).run(
            trial.feeds()
        )

    def _harmed(self, trial: Trial, got: Tensors, want: Tensors) -> list[Output]:
        outputs = (output for name, output in outputs_of(self.source).items() if name not in trial.random)
        return [output for output in outputs if _loss(output, got[output.name], want[output.name]) > _HARMFUL]

    def _cause(self, lowered: Graph, trial: Trial) -> str | None:
        arithmetic = HalfArithmetic(self.half)
        got = self._run(lowered, trial, arithmetic)
        if not self._harmed(trial, got, trial.expected()):
            return None
        exact, rounded = _Recorder(), _Recorder(arithmetic)
        harmed = self._harmed(trial, got, self._run(lowered, trial, exact))  # quantising may have been the cause
        if harmed:
            self._run(lowered, trial, rounded)
        ends = dict(zip(lowered.output_names, lowered.outputs, strict=True))
        return next(filter(None, (_blame(ends[each.name], exact.seen, rounded.seen) for each in harmed)), None)


def _loudness(trial: Trial) -> float:
    return max((magnitude(array) for array in trial.feeds().values() if array.dtype.kind == "f"), default=0.0)


def _loss(output: Output, got: Array, want: Array) -> float:
    loss = output_loss(got, want, output.value, is_selection=output.is_selection)
    return 1.0 if loss is None else loss


def _error(exact: _Glimpse | None, rounded: _Glimpse | None) -> float:
    if exact is None or rounded is None:
        return 0.0
    if exact.elements.shape != rounded.elements.shape:
        return np.inf
    is_finite = np.isfinite(exact.elements)
    want, got = (glimpse.elements[is_finite].astype(np.float64) for glimpse in (exact, rounded))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1), nan=np.inf))


def _blame(value: Value, exact: Mapping[Value, _Glimpse], rounded: Mapping[Value, _Glimpse]) -> str | None:
    """Follow the error back from an output to where it arose. None if it arose at a near tie, as any rounding may."""

    def error(x: Value) -> float:
        return _error(exact.get(x), rounded.get(x))

    while (
        value.producer
        and value.producer.operands
        and error(worst := max(value.producer.operands, key=error)) > _HARMFUL
    ):
        value = worst
    node = value.producer
    name = layer_name(node) if node else f"the input {value.name}"
    for x in [value, *(node.operands if node else ())]:
        size = magnitude(x.array()) if x.is_constant and x.is_float else exact[x].magnitude if x in exact else 1.0
        what = name if x is value else f"an operand of {name}"
        if x.is_float and size > LARGEST:
            return f"{what} reaches {size:.3g}, beyond float16's 65504"
        if x.is_float and 0 < size < SMALLEST_NORMAL:
            return f"{what} reaches only {size:.3g}, which vanishes in float16"
    if node is None or not value.is_float or node.op in _JUMPING:
        return None
    return f"{name} needs more digits than float16 has"
