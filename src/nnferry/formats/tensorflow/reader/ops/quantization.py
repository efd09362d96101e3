"""Simulated quantisation and quantised weights. Each keeps its scales, as quantize and dequantize."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.quantization import nudged_zero, round_trip
from nnferry.frontend.operands import check_choice, integer, numbers
from nnferry.ir import FLOAT32, Array, Builder, DType, Quantization, Value, require
from nnferry.ops.quantization import integer_range, spread


def _limits(low: Value, high: Value, per_channel: bool) -> tuple[Array, Array]:
    lows, highs = (np.array(numbers(value, "a quantisation range"), FLOAT32) for value in (low, high))
    require(lows.shape == highs.shape and (per_channel or lows.size == 1), "the two ends of its range do not pair up")
    require(np.isfinite([lows, highs]).all() and (lows <= highs).all(), "its range must be finite and in order")
    return (lows, highs) if per_channel else (lows.reshape(()), highs.reshape(()))


def _fake_quant(b: Builder, x: Value, low: Array, high: Array, bits: int, narrow: bool, axis: int | None) -> Value:
    require(2 <= bits <= 16, f"cannot quantise to {bits} bits")
    require(axis is None or (axis >= 0 and x.shape[axis] == low.size), f"{low.size} ranges do not fit {x.type}")
    first = np.float32(1 if narrow else 0)
    last = np.float32(2**bits - 1)
    # The range is nudged so that zero falls on a level. An empty one gives zeros.
    is_empty = low == high
    scale = np.where(is_empty, np.float32(1), (high - low) / (last - first))
    require((scale > 0).all() and np.isfinite(scale).all(), "its range is too small or too large to quantise")
    zero = nudged_zero(low, scale, int(first), int(last))
    bottom, top = (np.where(is_empty, np.float32(0), (level - zero) * scale) for level in (first, last))
    if x.is_constant or narrow or is_empty.any():
        x = b.minimum(b.maximum(x, bottom), top)
    if x.is_constant:  # TensorFlow's own arithmetic, so that each weight lands on the same level
        x = b.add(b.mul(b.floor(b.add(b.mul(b.sub(x, bottom), np.asarray(1 / scale)), 0.5)), scale), bottom)
    else:
        b.note("FakeQuant rounds a value halfway between two levels up, and the converted model to the even one")
    return round_trip(b, x, scale, zero - 2 ** (bits - 1), bits, axis)


@reads("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    b: Builder, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return fake_quant(b, x, b.value(min), b.value(max), num_bits=num_bits, narrow_range=narrow_range)


@reads("FakeQuantWithMinMaxVars")
def fake_quant(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quant(b, x, *_limits(low, high, per_channel=False), num_bits, narrow_range, None)


@reads("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_per_channel(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quant(b, x, *_limits(low, high, per_channel=True), num_bits, narrow_range, x.rank - 1)


def _channel(x: Value, axis: int, count: int) -> int | None:
    require(axis == -1 or (0 <= axis < x.rank and x.shape[axis] == count), f"{count} ranges do not fit {x.type}")
    return None if axis == -1 else axis


@reads("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bit_count: Value | None = None,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool | None = None,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    check_choice("round_mode", round_mode, ["HALF_TO_EVEN"])
    bits = num_bits if bit_count is None else integer(bit_count, "a number of bits")
    if not 2 <= bits <= 16 or x.dtype != FLOAT32:
        raise UnsupportedError(f"quantising {x.dtype} to {bits} bits")
    if range_given is None:  # V3, which has the bit count as an input, has another default
        range_given = bit_count is not None
    if not range_given:
        others = [other for other in range(x.rank) if other != axis]
        low = b.reduce_min(x, axes=others)
        high = b.reduce_max(x, axes=others)
    lows, highs = _limits(low, high, per_channel=axis != -1)
    first, last = integer_range(np.dtype("i2" if signed_input else "u2"), bits)
    if narrow_range and signed_input:
        first += 1
    with np.errstate(all="ignore"):
        scale = np.maximum(lows / np.float32(first) if first else 0, highs / np.float32(last)).astype(FLOAT32)
    if not (scale > 0).all():
        raise UnsupportedError("quantising to an empty range")
    along = _channel(x, axis, scale.size)
    if narrow_range and signed_input:
        x = b.maximum(x, np.asarray(spread(Quantization(scale, scale, along), scale * first, x.shape)))
    return round_trip(b, x, scale, np.full(scale.shape, 0 if signed_input else -(2 ** (bits - 1))), bits, along)


@reads("Dequantize")
def dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Value:
    check_choice("mode", mode, ("MIN_COMBINED", "MIN_FIRST", "SCALED"))
    require(x.dtype.kind in "iu" and dtype == FLOAT32, f"cannot dequantise {x.type} to {dtype}")
    lows, highs = _limits(low, high, per_channel=axis != -1)
    along = _channel(x, axis, lows.size)
    first, last = integer_range(x.dtype)
    if mode == "SCALED":
        lowest = first + 1 if narrow_range else first
        scale = np.maximum(lows / np.float32(lowest), highs / last) if first else highs / last
        lows = scale * first
    else:
        scale = (highs - lows) / np.float32(last - first)
    is_empty = scale <= 0
    scale = np.where(scale > 0, scale, 1).astype(FLOAT32)
    if is_empty.any():
        if not is_empty.all():
            raise UnsupportedError("dequantising a channel whose range is empty")
        return b.broadcast_to(spread(Quantization(scale, scale, along), np.asarray(lows), x.shape), list(x.shape))
    levels = np.asarray(lows / scale, float)
    nearest = np.sign(levels) * np.floor(np.abs(levels) + 0.5)
    zero = np.clip(first - nearest, first, last)
    params = Quantization(scale, np.asarray(zero, x.dtype), along)
    # What is left where zero falls between two levels, or outside the range.
    offset = np.asarray(((levels if mode == "MIN_COMBINED" else nearest) - first + zero) * scale, FLOAT32)
    y = b.dequantize(x, params=params)
    return b.add(y, spread(params, offset, x.shape)) if offset.any() else y
