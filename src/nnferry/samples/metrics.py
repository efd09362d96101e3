"""How far one tensor is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnferry.ir import OPS, Array, Node, Value
from nnferry.samples.parts import bands, channel_scales, fine_scales

SMALLEST_SCALE = 1e-4  # no output counts as smaller than this
STANDS_FOR_INFINITY = 1e30

_SMALLEST_PART = 0.05  # of 1, or of a smaller whole. Runtimes compute sigmoids and the like to an absolute precision
_FAULT_RATIO = 8
_LOSS_RATIO = 32  # on one 8-bit scale, a part this much smaller is left with 3 bits
_CONFIDENT_SCORE = 0.5
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Difference:
    largest: float
    typical: float  # the root mean square


class Expected:
    """An answer to measure others against. Where it holds NaN anything goes, since runtimes disagree there."""

    def __init__(self, array: Array, *, quantized: bool = False) -> None:
        self.array = array
        self.is_exact = array.dtype.kind != "f" and not quantized
        self._steps = 2.0 ** (8 * array.dtype.itemsize) - 1 if array.dtype.kind != "f" else None
        self._numbers = array.astype(np.float64)
        self._is_infinite = np.abs(self._numbers) >= STANDS_FOR_INFINITY
        self._is_finite = np.abs(self._numbers) < STANDS_FOR_INFINITY

    def differences(self, got: Array) -> list[Difference]:
        """For each band of like scales, relative to each element's scale. For exact types, the share that differs."""
        if self.is_exact:
            share = float(np.mean(got != self.array)) if got.size else 0.0
            return [Difference(share, share)]
        scales, masks = self._parts
        if (gaps := self._gaps(got)) is None:
            return [Difference(np.inf, np.inf)] * len(masks)
        errors = gaps / scales
        return [Difference(float(errors[mask].max(initial=0)), _rms(errors[mask])) for mask in masks]

    def error(self, got: Array) -> float:
        return max(band.largest for band in self.differences(got))

    def whole_error(self, got: Array) -> float:
        """The largest difference, relative to the largest magnitude of all."""
        if self.is_exact or (gaps := self._gaps(got)) is None:
            return self.error(got)
        return float(gaps.max(initial=0)) / (self._steps or max(float(self._sizes.max(initial=0)), SMALLEST_SCALE))

    def loss(self, got: Array, *, by_part: bool = True) -> float:
        """What rounding costs: the relative L2 distance, of the part where that is largest."""
        if self.is_exact or (gaps := self._gaps(got)) is None:
            return self.error(got)
        if self._steps:
            return _rms(gaps) / self._steps
        sizes = self._sizes
        losses = [_rms(gaps[self._is_finite]) / max(_rms(sizes[self._is_finite]), SMALLEST_SCALE)]
        unit = min(max(float(sizes.max(initial=0)), SMALLEST_SCALE), 1)
        if not by_part or _are_scores(self._numbers):
            return losses[0]
        is_alive = sizes >= _NEGLIGIBLE * unit  # dead channels and what a ReLU cut off have no scale
        for band in list(bands(channel_scales(sizes * is_alive), _LOSS_RATIO))[1:]:
            if count := np.count_nonzero(part := band & is_alive):
                # Scores that are all near zero say the same, however far apart they are relatively.
                least = _CONFIDENT_SCORE * unit / math.sqrt(count) if _are_scores(self._numbers[part]) else 0.0
                losses.append(_rms(gaps[part]) / max(_rms(sizes[part]), least))
        return max(losses)

    @cached_property
    def _sizes(self) -> Array:
        return np.where(self._is_finite, np.abs(self._numbers), 0)

    @cached_property
    def _parts(self) -> tuple[Array | float, list[Array]]:
        if self._steps or not self.array.size:
            return self._steps or 1.0, [self._is_finite]
        least = max(_SMALLEST_PART * min(float(self._sizes.max()), 1), SMALLEST_SCALE)
        scales = np.maximum(fine_scales(self._sizes), least)
        return scales, list(bands(scales, _FAULT_RATIO))

    def _gaps(self, got: Array) -> Array | None:
        """None if the infinities differ."""
        got, want = got.astype(np.float64), self._numbers
        are_infinite = got[self._is_infinite] * np.sign(want[self._is_infinite]) >= STANDS_FOR_INFINITY
        if not (are_infinite.all() and np.isfinite(got[self._is_finite]).all()):
            return None
        with np.errstate(all="ignore"):
            return np.where(self._is_finite, np.abs(got - want), 0)


def _are_scores(values: Array) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _rms(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(np.square(values)))) if values.size else 0.0


def is_quantized(value: Value) -> bool:
    """Whether an integer tensor stands for real numbers, so that being a step off is only rounding."""
    return not value.is_float and (value.type.quant is not None or computing_op(value, ()) == "quantize")


def computing_op(value: Value, skipped: tuple[str, ...]) -> str | None:
    node = computing_node(value, skipped)
    return node.op if node else None


def computing_node(value: Value, skipped: tuple[str, ...]) -> Node | None:
    """The node that computed the value's elements, before any rearranging."""
    while (node := value.producer) is not None and (OPS[node.op].moves_data or node.op in ("identity", *skipped)):
        value = node.input(0)
    return node
