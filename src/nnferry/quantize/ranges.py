"""The range of every activation over the calibration samples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nnferry.errors import Error
from nnferry.ir import FLOAT32, INT8, Array, Graph, Quantization, Value
from nnferry.ir.evaluate import evaluate_graph
from nnferry.samples.calibration import Sample
from nnferry.wire.mapped import release_pages

Range: TypeAlias = "tuple[float, float]"

_KEPT_SHARE = 0.9999  # of the values on each side, by the percentile method
_BINS_PER_OCTAVE_BITS = 6
_BIN_SHIFT = 23 - _BINS_PER_OCTAVE_BITS  # a float32's leading bits are a logarithmic bin
_SMALLEST_SPAN = 1e-6


class EvaluationError(Error):
    """The evaluator cannot run the graph on these inputs."""


def run(graph: Graph, feeds: Mapping[str, Array], observe: Callable[[Value, Array], None] | None = None) -> list[Array]:
    def watch(value: Value, array: Array) -> None:
        if observe:
            observe(value, array)
        release_pages()

    try:
        return evaluate_graph(graph, [feeds[value.name or ""] for value in graph.inputs], watch)
    except (Error, IndexError, ValueError) as error:  # NumPy's ways of refusing an input
        raise EvaluationError(str(error) or type(error).__name__) from error


class _Tally:
    def __init__(self) -> None:
        self.low = self.high = 0.0  # zero must be exact, since padding adds it
        self._counts: Array | int = 0

    def add(self, array: Array, histogram: bool) -> None:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        self.low, self.high = (-math.inf, math.inf) if math.isnan(low) else (min(self.low, low), max(self.high, high))
        if histogram:
            bins = np.ascontiguousarray(array).view(np.uint32).ravel() >> _BIN_SHIFT
            self._counts += np.bincount(bins, minlength=1 << (32 - _BIN_SHIFT)).astype(FLOAT32)

    def range(self) -> Range:
        if isinstance(self._counts, int) or not math.isfinite(self.high - self.low):
            return self.low, self.high
        positive, negative = self._counts.reshape(2, -1)
        allowed = (1 - _KEPT_SHARE) * (positive[1:].sum() + negative[1:].sum())  # a ReLU's zeros do not count
        return max(self.low, -_reach(negative, allowed)), min(self.high, _reach(positive, allowed))


def _reach(counts: Array, allowed: float) -> float:
    """The magnitude that no more than `allowed` values exceed."""
    bins = int(np.count_nonzero(np.cumsum(counts[::-1], dtype=np.float64) > allowed))
    return float(np.array(bins << _BIN_SHIFT, np.uint32).view(FLOAT32))


def measure_ranges(graph: Graph, samples: Sequence[Sample], method: str) -> dict[Value, Range]:
    """Only the float32 values that stay finite have a range."""
    tallies: dict[Value, _Tally] = defaultdict(_Tally)

    def observe(value: Value, array: Array) -> None:
        if value.dtype == FLOAT32:
            tallies[value].add(array, histogram=method == "percentile")

    for sample in samples:
        try:
            run(graph, sample.feeds(graph), observe)
        except EvaluationError as error:
            raise Error(f"the model cannot take {sample.label}: {error}") from error
    return {value: tally.range() for value, tally in tallies.items() if math.isfinite(tally.high - tally.low)}


def joined(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def qparams_for(extent: Range) -> Quantization:
    low, high = extent
    scale = max(high - low, _SMALLEST_SPAN) / 255
    return Quantization(np.array(scale, FLOAT32), np.array(round(-low / scale) - 128, INT8))
