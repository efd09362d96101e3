"""How far one tensor is from another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnferry.ir import OPS, Array, Value

SMALLEST_SCALE = 1e-4  # no output counts as smaller than this
STANDS_FOR_INFINITY = 1e30


@dataclass(frozen=True)
class Difference:
    largest: float  # relative to the largest expected magnitude
    typical: float  # the root mean square, relative to the expected values' own


def difference(got: Array, want: Array, *, quantized: bool = False) -> Difference:
    """For exact types, the share of elements that differ. Where NaN is expected anything goes: runtimes disagree."""
    if want.dtype.kind != "f" and not quantized:
        share = float(np.mean(got != want)) if want.size else 0.0
        return Difference(share, share)
    steps = 2.0 ** (8 * want.dtype.itemsize) - 1 if want.dtype.kind != "f" else None
    got, want = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
    infinite, finite = np.abs(want) >= STANDS_FOR_INFINITY, np.abs(want) < STANDS_FOR_INFINITY
    if not (np.all(got[infinite] * np.sign(want[infinite]) >= STANDS_FOR_INFINITY) and np.isfinite(got[finite]).all()):
        return Difference(np.inf, np.inf)
    if not finite.any():
        return Difference(0.0, 0.0)
    want = want[finite]
    gaps = np.abs(got[finite] - want)
    with np.errstate(over="ignore"):
        largest = gaps.max() / (steps or max(np.abs(want).max(), SMALLEST_SCALE))
        typical = np.sqrt(np.mean(gaps**2)) / (steps or max(np.sqrt(np.mean(want**2)), SMALLEST_SCALE))
    return Difference(float(largest), float(typical))


def is_quantized(value: Value) -> bool:
    """Whether an integer tensor stands for real numbers, so that being a step off is only rounding."""
    return not value.is_float and (value.type.quant is not None or computing_op(value, ()) == "quantize")


def computing_op(value: Value, skipped: tuple[str, ...]) -> str | None:
    """The op that computed the value's elements, before any rearranging."""
    while (node := value.producer) is not None and (OPS[node.op].moves_data or node.op in ("identity", *skipped)):
        value = node.input(0)
    return node.op if node else None
