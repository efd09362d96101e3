"""Round one layer's weights, a few rows at a time. The integers and their scales wait in scratch files."""

from __future__ import annotations

import math

import numpy as np

from nnferry.backend.quant_support import Scheme
from nnferry.ir import FLOAT16, FLOAT32, INT8, Array, Value, Weights, constant
from nnferry.ops.quantization import real_weights
from nnferry.quantize.rounding import Fit, balanced
from nnferry.quantize.tuning.feedback import Feedback
from nnferry.quantize.tuning.least_squares import fit_blocks
from nnferry.quantize.tuning.sensitivity import Sensitivity
from nnferry.quantize.weights import Stored
from nnferry.wire.scratch import Scratch

_CHUNK_ELEMENTS = 1 << 16  # several arrays of this size fit the processor's cache
_FEEDBACK_ELEMENTS = 1 << 22  # it takes a step for each column, so it wants many rows
_LEAST_ROWS = 32
_EVEN_SHARE = 0.1  # of the importance, since a few inputs do not show all that matters


class _Blocks:
    """A matrix's columns in the blocks of a scheme."""

    def __init__(self, weights: Weights, scheme: Scheme, sensitivity: Sensitivity, balances: bool = False) -> None:
        self._kernel = math.prod(weights.shape[2:]) if balances else None
        self.count = weights.shape[1] // (scheme.block or weights.shape[1])
        self._scheme = scheme
        self._columns = sensitivity.columns.reshape(self.count, 1, -1)
        shares = self._columns / self._columns.sum(2, keepdims=True).clip(np.finfo(np.float64).tiny)
        shares += _EVEN_SHARE / shares.shape[2]
        self._importance = (shares / shares.sum(2, keepdims=True)).astype(FLOAT32)

    def rounded(self, rows: Array, feedback: Feedback | None = None) -> tuple[Array, Array, Array, Array]:
        """The weights, their integers, the scales and the zero points, each with the rows as its last axis."""
        weights = np.ascontiguousarray(rows.reshape(len(rows), self.count, -1).transpose(1, 2, 0))
        with np.errstate(all="ignore"):
            scale, zero = fit_blocks(weights, self._importance, self._scheme)
            if feedback:
                return weights, feedback.rounded(weights, scale, zero, self._scheme.limits), scale, zero
            steps = weights / scale
            steps += zero
            if self._kernel:
                kernels = steps.transpose(2, 0, 1).reshape(len(rows), self.count, -1, self._kernel)
                integers = balanced(kernels, *self._scheme.limits).reshape(len(rows), self.count, -1)
                return weights, integers.transpose(1, 2, 0), scale, zero
            return weights, np.rint(steps, out=steps).clip(*self._scheme.limits, out=steps), scale, zero

    def loss_and_error(self, rows: Array) -> tuple[float, float]:
        """The mean loss of these rows, and their error relative to what they compute."""
        weights, integers, scale, zero = self.rounded(rows)
        with np.errstate(all="ignore"):
            noise, signal = (
                float((self._columns @ np.square(x)).sum()) for x in ((integers - zero) * scale - weights, weights)
            )
        return (
            (noise / len(rows), math.sqrt(noise / signal)) if 0 < signal < math.inf and noise < math.inf else (0.0, 0.0)
        )


def estimate_loss(weights: Weights, scheme: Scheme, sensitivity: Sensitivity) -> float:
    return _Blocks(weights, scheme, sensitivity).loss_and_error(sensitivity.typical_rows(weights))[0]


def round_weights(
    value: Value, scheme: Scheme, sensitivity: Sensitivity, feedback: Feedback | None, scratch: Scratch, balances: bool
) -> Stored | None:
    """None if the scheme cannot hold these weights."""
    weights = real_weights(value)
    blocks, has_offsets = _Blocks(weights, scheme, sensitivity, balances), scheme.has_offsets and not scheme.symmetric
    integers = scratch.empty(weights.shape, INT8)
    scales = scratch.empty((len(integers), blocks.count), FLOAT16 if scheme.half_scales else FLOAT32)
    zeros = scratch.empty(scales.shape, FLOAT32 if has_offsets else INT8)
    for index, rows in weights.chunks(_FEEDBACK_ELEMENTS if feedback else _CHUNK_ELEMENTS, _LEAST_ROWS):
        _, steps, scale, zero = blocks.rounded(rows, feedback)
        if not (np.isfinite(scale).all() and np.isfinite(zero).all()):
            return None
        integers[index] = steps.astype(INT8).transpose(2, 0, 1).reshape(rows.shape)
        scales[index], zeros[index] = scale[:, 0].T, zero[:, 0].T
    error = blocks.loss_and_error(sensitivity.typical_rows(weights))[1]
    data = constant(Weights.by_rows(weights.shape, INT8, integers.__getitem__), name=value.name)
    return Stored(data, Fit(scheme, scales, zeros, error).params(weights.shape), scheme.bits, error)
