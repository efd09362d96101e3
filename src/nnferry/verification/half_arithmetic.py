"""Evaluate nodes as a runtime does that keeps its tensors in float16."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.backend.half.limits import LARGEST, SMALLEST_NORMAL, magnitude
from nnferry.ir import FLOAT16, FLOAT32, INT32, OPS, Array, Node, Value
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.op import CHANNELS_LAST
from nnferry.options import HalfPrecision

_LONG_SUM = 2048  # terms. From here on, a running total can be too large to notice the next one
_WORTH_THE_TRICK = 1024  # elements
_EXPONENT_BITS = 0x7F800000
_NOTABLE_DRIFT = 0.01
_ORDINARY_WEIGHTS = 2.0**-8  # if the largest is at least this, rounding them costs no more than usual


class HalfArithmetic:
    """A `compute` for the evaluator."""

    def __init__(self, half: HalfPrecision) -> None:
        self._half = half

    def __call__(self, node: Node, operands: list[Any]) -> list[Array]:
        with np.errstate(all="ignore"):
            operands = [
                self._given(node, x, array) if x else None for x, array in zip(node.inputs, operands, strict=True)
            ]
            sums_in_half = node.op in self._half.sums_in_half
            if sums_in_half and node.op == "cumsum":
                operands[0] = operands[0].astype(FLOAT16) if node.output.is_float else operands[0]
            results = evaluate_node(node, operands, self)
            if sums_in_half and node.output.is_float:
                results[0] = results[0] * _drift(node, operands)
            if OPS[node.op].moves_data or node.subgraphs:
                return results
            return [_rounded(array) if _is_half(y) else array for y, array in zip(node.outputs, results, strict=True)]

    def _given(self, node: Node, value: Value, array: Array) -> Array:
        """Inputs and constants are rounded as they are loaded."""
        if value.producer is not None or not _is_half(value):
            return array
        if OPS[node.op].has_weights and value is node.inputs[1] and _ORDINARY_WEIGHTS < magnitude(array) < LARGEST:
            return array  # this saves most of the time
        return _rounded(np.clip(array, -LARGEST, LARGEST) if self._half.saturates else array)


def _is_half(value: Value) -> bool:
    return value.dtype == FLOAT32 and value.type.quant is None


def _rounded(array: Array) -> Array:
    """Adding a number 2^13 times as large, and taking it away again, is several times as fast as NumPy's casts."""
    array = np.asarray(array, FLOAT32)
    if array.size < _WORTH_THE_TRICK or not -LARGEST <= array.min() <= array.max() <= LARGEST:
        return array.astype(FLOAT16).astype(FLOAT32)
    large = (array.view(INT32) & _EXPONENT_BITS).view(FLOAT32)
    np.maximum(large, SMALLEST_NORMAL, out=large)
    large *= 1.5 * 2.0**13
    result = array + large
    result -= large
    return np.asarray(result)


def _drift(node: Node, operands: list[Any]) -> float:
    """The factor by which a long sum of like signs goes astray, judged on one element of the result."""
    terms = _first_terms(node, operands)
    if (
        terms is None
        or terms.size <= _LONG_SUM
        or abs(total := float(terms.sum())) < np.abs(terms).sum() / 2
        or not total
    ):
        return 1.0
    factor = float(np.cumsum(terms.astype(FLOAT16))[-1]) / total
    return factor if abs(factor - 1) > _NOTABLE_DRIFT else 1.0


def _first_terms(node: Node, operands: list[Any]) -> Array | None:
    x = operands[0]
    if (
        any(array is not None and not array.size for array in operands)
        or node.input(0).type.quant
        or node.op == "cumsum"
    ):
        return None
    if node.op == "matmul":
        row = x.swapaxes(-1, -2) if node.attrs["transpose_x"] else x
        column = operands[1] if node.attrs["transpose_y"] else operands[1].swapaxes(-1, -2)
        return np.asarray(row[(0,) * (row.ndim - 1)] * column[(0,) * (column.ndim - 1)])
    if node.op == "linear":
        return np.asarray(x[(0,) * (x.ndim - 1)] * operands[1][0])
    image = (np.moveaxis(x, -1, 1) if CHANNELS_LAST in node.attrs else x)[0]
    weights = operands[1][0] if node.op == "conv" else np.ones((1, *node.attrs["kernel"]), FLOAT32)
    window = image[tuple(slice(size) for size in weights.shape)]
    return np.asarray(window * weights).ravel() if window.shape == weights.shape else None
