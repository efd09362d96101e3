"""Quantising and dequantising, real and simulated."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.reader.quantization import real
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.quantization import nudged_zero, round_trip
from nnferry.ir import FLOAT16, FLOAT32, Builder, Value, require


@reads("QUANTIZE", "DEQUANTIZE", numbers="raw")
def requantize(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    """The real numbers, which are then quantised if the result has a scale, as any operator's are."""
    x = real(b, x, ctx.input(0))
    require(x.is_float, f"its input is {x.type}, with no scale")
    if x.dtype != FLOAT16:
        return x
    return b.dequantize(x) if x.is_constant else b.cast(x, dtype=FLOAT32)


@reads("FAKE_QUANT")
def fake_quant(b: Builder, x: Value, *, min: float, max: float, num_bits: int) -> Value:
    """The range is nudged so that zero falls on a level."""
    require(2 <= num_bits <= 16, f"it cannot quantise to {num_bits} bits")
    last = 2**num_bits - 1
    require(1e-30 < max - min < 1e38, f"it cannot quantise from {min} to {max}")
    scale = np.asarray((np.float32(max) - np.float32(min)) / np.float32(last))
    zero = nudged_zero(np.asarray(min, FLOAT32), scale, 0, last)
    return round_trip(b, x, scale, zero - 2 ** (num_bits - 1), num_bits)
