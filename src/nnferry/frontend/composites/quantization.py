"""Simulated quantisation, kept as quantize and dequantize so that its scales reach the target."""

from __future__ import annotations

import numpy as np

from nnferry.ir import FLOAT32, INT8, Array, Builder, Quantization, Value


def nudged_zero(low: Array, scale: Array, first: int, last: int) -> Array:
    """The level that zero falls on, once a range that starts at `low` is nudged as TensorFlow does."""
    zero: Array = np.floor(np.clip(first - low / scale, first, last).astype(float) + 0.5).astype(FLOAT32)
    return zero


def round_trip(b: Builder, x: Value, scale: Array, zero: Array, bits: int, axis: int | None = None) -> Value:
    """`zero` counts in the signed range of this many bits."""
    dtype = INT8 if bits <= 8 else np.dtype(np.int16)
    params = Quantization(np.asarray(scale), np.asarray(zero, dtype), axis, bits=bits if bits % 8 else None)
    return b.dequantize(b.quantize(x, params=params, dtype=dtype), params=params)
