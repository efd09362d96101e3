"""The range of every activation over the calibration samples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnferry.errors import Error
from nnferry.ir import FLOAT32, INT8, Array, Graph, Quantization, Value
from nnferry.quantize.layers import last_layers
from nnferry.samples.dataset import Sample
from nnferry.samples.metrics import Expected
from nnferry.samples.running import EvaluationError, run

Range: TypeAlias = "tuple[float, float]"

_KEPT_SHARE = 0.9999  # of the values on each side, by the percentile method
_BINS_PER_OCTAVE_BITS = 6
_BIN_SHIFT = 23 - _BINS_PER_OCTAVE_BITS  # a float32's leading bits are a logarithmic bin
_SMALLEST_SPAN = 1e-6
_LARGEST_PART_LOSS = 0.05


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


class Calibration(NamedTuple):
    ranges: dict[Value, Range]  # of the float32 values that stay finite
    uneven: set[Value]  # the last layers' results in which one scale would wipe out a part


def calibrate(graph: Graph, samples: Sequence[Sample], method: str) -> Calibration:
    tallies: dict[Value, _Tally] = defaultdict(_Tally)
    losses: dict[Value, list[float]] = {node.output: [] for node in last_layers(graph)}

    def observe(value: Value, array: Array) -> None:
        if value.dtype == FLOAT32:
            tallies[value].add(array, histogram=method == "percentile")
            if value in losses:
                losses[value].append(_loss_of_small_parts(array))

    for sample in samples:
        try:
            run(graph, sample.feeds(graph.inputs), observe)
        except EvaluationError as error:
            raise Error(f"the model cannot take {sample.label}: {error}") from error
    return Calibration(
        {value: tally.range() for value, tally in tallies.items() if math.isfinite(tally.high - tally.low)},
        {value for value, found in losses.items() if found and np.mean(found) > _LARGEST_PART_LOSS},
    )


def _loss_of_small_parts(array: Array) -> float:
    """How much more they lose than the whole, on one 8-bit scale."""
    if not array.size or not math.isfinite(step := max(float(np.ptp(array)), _SMALLEST_SPAN) / 255):
        return 0.0
    rounded, expected = np.rint(array / step) * step, Expected(array)
    return expected.loss(rounded) - expected.loss(rounded, by_part=False)


def joined(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def qparams_for(extent: Range) -> Quantization:
    low, high = extent
    scale = max(high - low, _SMALLEST_SPAN) / 255
    return Quantization(np.array(scale, FLOAT32), np.array(round(-low / scale) - 128, INT8))


def symmetric_qparams_for(extent: Range) -> Quantization:
    return Quantization(np.array(max(-extent[0], extent[1], _SMALLEST_SPAN) / 127, FLOAT32), np.array(0, INT8))
