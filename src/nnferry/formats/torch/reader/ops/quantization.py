"""Quantise and dequantise steps that quantisation-aware training and torch.export's quantiser leave in a graph."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import aten
from nnferry.ir import FLOAT32, INT32, INT64, Builder, DType, Quantization, Value, constant, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import along_axis
from nnferry.ops.quantization import integer_range


def parameters(x: Value, scale: float | Value, zero_point: int | Value | None, axis: int | None) -> Quantization:
    arrays = []
    for item in (scale, 0 if zero_point is None else zero_point):
        if isinstance(item, Value) and not item.is_constant:
            raise UnsupportedError("scales and zero points must be constant")
        arrays.append(item.array() if isinstance(item, Value) else np.asarray(item))
    scales, zeros = (each.ravel() for each in arrays)
    require(zeros.size in (1, scales.size) and (axis is not None or scales.size == 1), "the scales do not fit")
    scales = scales.astype(FLOAT32)
    zeros = np.broadcast_to(zeros, scales.shape).astype(INT64)
    if axis is None:
        return Quantization(scales.reshape(()), zeros.reshape(()))
    return Quantization(scales, zeros, normalize_axis(axis, x.rank))


def _is_known(*items: float | Value) -> bool:
    return all(item.is_constant for item in items if isinstance(item, Value))


def _quantize(b: Builder, x: Value, params: Quantization, low: int, high: int, dtype: DType) -> Value:
    require(dtype.kind in "iu", f"cannot quantise to {dtype.name}")
    if (low, high) != integer_range(dtype):
        limits = [constant(((limit - params.zero_point) * params.scale).astype(x.dtype)) for limit in (low, high)]
        if params.axis is not None:
            limits = [along_axis(b, limit, params.axis, x.rank) for limit in limits]
        x = b.minimum(b.maximum(x, limits[0]), limits[1])
    return b.quantize(x, params=params, dtype=dtype)


@aten("quantized_decomposed::quantize_per_tensor")
def quantize(
    b: Builder, x: Value, scale: float | Value, zero_point: int | Value, low: int, high: int, dtype: DType
) -> Value:
    return _quantize(b, x, parameters(x, scale, zero_point, None), low, high, dtype)


@aten("quantized_decomposed::quantize_per_channel")
def quantize_channels(
    b: Builder, x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int, dtype: DType
) -> Value:
    return _quantize(b, x, parameters(x, scales, zero_points, axis), low, high, dtype)


@aten("quantized_decomposed::dequantize_per_tensor")
def dequantize(
    b: Builder,
    x: Value,
    scale: float | Value,
    zero_point: int | Value,
    low: int,
    high: int,
    dtype: DType,
    *,
    out_dtype: DType | None = None,
) -> Value:
    return as_type(b, b.dequantize(x, params=parameters(x, scale, zero_point, None)), out_dtype)


@aten("quantized_decomposed::dequantize_per_channel")
def dequantize_channels(
    b: Builder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    low: int,
    high: int,
    dtype: DType,
    *,
    out_dtype: DType | None = None,
) -> Value:
    return as_type(b, b.dequantize(x, params=parameters(x, scales, zero_points, axis)), out_dtype)


def _narrowest_type(low: int, high: int) -> DType:
    for name in ("int8", "uint8", "int16"):
        least, most = integer_range(np.dtype(name))
        if least <= low <= high <= most:
            return np.dtype(name)
    return INT32


def round_trip(b: Builder, x: Value, params: Quantization, low: int, high: int) -> Value:
    dtype = _narrowest_type(low, high)
    real = x
    if params.axis is None and not x.is_constant and (low, high) != integer_range(dtype):
        # Rounding before the clip as well changes nothing, and lets the layer before end in integers.
        real = b.dequantize(b.quantize(x, params=params, dtype=dtype), params=params)
    return b.cast(b.dequantize(_quantize(b, real, params, low, high, dtype), params=params), dtype=x.dtype)


def _fake_quantize(
    b: Builder, x: Value, scale: float | Value, zero_point: int | Value, axis: int | None, low: int, high: int
) -> Value:
    if _is_known(scale, zero_point):
        return round_trip(b, x, parameters(x, scale, zero_point, axis), low, high)
    b.note("some fake quantisers get their scales as the model runs, so they compute in float; call disable_observer")
    step, zero = (b.flatten(as_type(b, item, x.dtype)) for item in (scale, zero_point))
    step, zero = (
        b.reshape(each, []) if axis is None else along_axis(b, each, normalize_axis(axis, x.rank), x.rank)
        for each in (step, zero)
    )
    return b.mul(b.sub(b.clip(b.add(b.round(b.div(x, step)), zero), low=float(low), high=float(high)), zero), step)


@aten("fake_quantize_per_tensor_affine")
def fake_quantize(b: Builder, x: Value, scale: float | Value, zero_point: int | Value, low: int, high: int) -> Value:
    return _fake_quantize(b, x, scale, zero_point, None, low, high)


@aten("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    b: Builder, x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int
) -> Value:
    return _fake_quantize(b, x, scales, zero_points, axis, low, high)


@aten("_fake_quantize_learnable_per_tensor_affine")
def learnt_fake_quantize(
    b: Builder, x: Value, scale: Value, zero_point: Value, low: int, high: int, grad_factor: float = 1.0
) -> Value:
    return learnt_fake_quantize_channels(b, x, scale, zero_point, None, low, high)


@aten("_fake_quantize_learnable_per_channel_affine")
def learnt_fake_quantize_channels(
    b: Builder, x: Value, scales: Value, zeros: Value, axis: int | None, low: int, high: int, grad_factor: float = 1.0
) -> Value:
    """The zero points are learnt as floats."""
    whole = b.clip(b.round(b.cast(zeros, dtype=FLOAT32)), low=float(low), high=float(high))
    return _fake_quantize(b, x, scales, whole, axis, low, high)
