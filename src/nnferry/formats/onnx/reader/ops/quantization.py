"""Quantised operators, as dequantize -> float op -> quantize with the source's own scales."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.reader import dynamic
from nnferry.formats.onnx.reader.elements import NarrowType, element_type
from nnferry.formats.onnx.reader.operands import axis_in, expect_floats, expect_integers, scalar
from nnferry.formats.onnx.reader.ops.casts import convert
from nnferry.formats.onnx.reader.ops.convolution import kernel_of, window
from nnferry.formats.onnx.reader.ops.matrices import matmul
from nnferry.formats.onnx.reader.table import MICROSOFT, Ints, reads
from nnferry.formats.onnx.reader.values import Tensor, stored_value, type_of, typed_as
from nnferry.ir import FLOAT32, INT32, UINT8, Builder, Dim, DType, Quantization, Value, dims, require
from nnferry.ops.movement import along_axis
from nnferry.ops.quantization import integer_range

_EXACT_TERMS = 2**24 // 255**2  # so many products of 8-bit numbers sum exactly in float32


def _bits_and_dtype(type: DType | NarrowType) -> tuple[int | None, DType]:
    """The width of a narrow type, or None for an ordinary one, and the type that stores it."""
    return (type.bits, type.storage_type) if isinstance(type, NarrowType) else (None, type)


def _parameters(
    x: Value, integers: DType | NarrowType, scale: Value, zero: Value | None, axis: int, block: int
) -> Quantization | None:
    """None if the scales are not fixed and positive, or the type is no integer: those are plain arithmetic."""
    bits, dtype = _bits_and_dtype(integers)
    if dtype.kind == "f" or not scale.is_constant or not (zero is None or zero.is_constant):
        return None
    scales = scale.array().astype(FLOAT32)
    zeros = np.zeros((), dtype) if zero is None else zero.array()
    if not (np.isfinite(scales) & (scales > 0)).all():
        return None
    if scales.size == 1 and zeros.size == 1:
        return Quantization(scales.reshape(()), zeros.reshape(()), bits=bits)
    if scales.ndim > 1 and not block:
        return None
    scales, zeros = (np.array(array) for array in np.broadcast_arrays(scales, zeros))
    return Quantization(scales, zeros, axis_in(axis, x.rank), block or None, bits)


def _spread(b: Builder, values: Value, x: Value, axis: int, block: int) -> Value:
    """Scales or zero points, shaped to broadcast against x."""
    if values.size == 1:
        return scalar(b, values)
    if block:
        axis = axis_in(axis, x.rank)
        require(values.rank == x.rank, f"blocked scales {values.type} do not fit {x.type}")
        return b.gather(values, b.floor_div(b.range(0, x.shape[axis], 1), block), axis=axis)
    return along_axis(b, values, axis_in(axis, x.rank), x.rank) if values.rank == 1 else values


def _check(scale: Value, zero: Value | None, block: int) -> None:
    expect_floats(scale)
    require(block >= 0, f"the block size cannot be {block}")
    fits = zero is None or 1 in (zero.size, scale.size) or zero.shape == scale.shape or not zero.is_constant
    require(fits, f"scales {scale.type} do not match zero points {zero and zero.type}")


def dequantized(b: Builder, x: Tensor, scale: Value, zero: Value | None, axis: int = 1, block: int = 0) -> Value:
    """In float32."""
    _check(scale, zero, block)
    stored = stored_value(x)
    require(zero is None or zero.dtype == stored.dtype, f"the zero point is {zero and zero.type}, for {stored.type}")
    if (params := _parameters(stored, type_of(x), scale, zero, axis, block)) is not None:
        return b.dequantize(stored, params=params)
    if stored.is_constant and not stored.is_float and stored.size != 1:  # must not fold into floats
        real = b.dequantize(stored, params=_parameters(stored, type_of(x), b.value(1.0), None, 0, 0))
    else:
        real = b.cast(stored, dtype=FLOAT32)
    if zero is not None:
        real = b.sub(real, _spread(b, b.cast(zero, dtype=FLOAT32), stored, axis, block))
    return real if scale.scalar() == 1 else b.mul(real, _spread(b, b.cast(scale, dtype=FLOAT32), stored, axis, block))


@reads("DequantizeLinear")
@reads("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    real = dequantized(b, x, stored_value(scale), None if zero is None else stored_value(zero), axis, block_size)
    return convert(b, real, element_type(output_dtype) if output_dtype else type_of(scale))


@reads("QuantizeLinear")
@reads("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    to = UINT8 if zero is None else type_of(zero)
    if output_dtype:
        to = element_type(output_dtype)
    real = b.cast(stored_value(x), dtype=FLOAT32)
    scales = stored_value(scale)
    zeros = None if zero is None else stored_value(zero)
    _check(scales, zeros, block_size)
    bits, dtype = _bits_and_dtype(to)
    require(dtype.kind in "iu" or isinstance(to, NarrowType), f"cannot quantise to {dtype.name}")
    divided_in = element_type(precision) if precision else FLOAT32
    params = _parameters(real, to, scales, zeros, axis, block_size)
    if params is not None and divided_in is FLOAT32:
        return typed_as(b.quantize(real, params=params, dtype=dtype), to)
    steps = b.div(real, _spread(b, b.cast(scales, dtype=FLOAT32), real, axis, block_size))
    steps = b.cast(stored_value(convert(b, steps, divided_in)), dtype=FLOAT32)
    steps = steps if dtype.kind == "f" else b.round(steps)
    if zeros is not None:
        steps = b.add(steps, _spread(b, b.cast(zeros, dtype=FLOAT32), real, axis, block_size))
    if dtype.kind == "f":
        return convert(b, steps, to, bool(saturate))
    low, high = integer_range(dtype, bits)
    return typed_as(b.cast(b.clip(steps, low=float(low), high=float(high)), dtype=dtype), to)


@reads("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value) -> list[Value]:
    expect_floats(x)
    return b.apply(dynamic.quantize.name, x)


def centered(b: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    """Integers less their zero point, in float32."""
    expect_integers(x)
    return dequantized(b, x, b.value(1.0), zero, axis)


def _whole(b: Builder, sums: Value, terms: Dim) -> Value:
    if not dims.surely_le(terms, _EXACT_TERMS):
        b.note(dynamic.ROUNDED_SUMS)
    return b.cast(b.round(sums), dtype=INT32)


@reads("MatMulInteger")
def matmul_integer(b: Builder, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None) -> Value:
    sums = matmul(b, centered(b, x, x_zero, -2), centered(b, y, y_zero, -1))
    return _whole(b, sums, x.shape[-1])


@reads("QLinearMatMul")
def qlinear_matmul(
    b: Builder,
    x: Tensor,
    x_scale: Value,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Value,
    y_zero: Tensor,
    scale: Value,
    zero: Tensor,
) -> Tensor:
    left = dequantized(b, x, x_scale, stored_value(x_zero), -2)
    right = dequantized(b, y, y_scale, stored_value(y_zero), -1)
    return quantize_linear(b, matmul(b, left, right), scale, zero, axis=-2)


@reads("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    weight: Value,
    x_zero: Value | None,
    weight_zero: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window(kernel_of(x, weight, kernel_shape), strides, dilations, pads, auto_pad)
    sums = b.conv(centered(b, x, x_zero, 1), centered(b, weight, weight_zero, 0), groups=group, **geometry)
    return _whole(b, sums, dims.product(weight.shape[1:]))


def dequantized_bias(b: Builder, bias: Value | None, x_scale: Value, weight_scale: Value) -> Value | None:
    return bias and dequantized(b, bias, b.mul(scalar(b, x_scale), weight_scale), None, -1)


@reads("QLinearConv")
def qlinear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    geometry = window(kernel_of(x, weight, kernel_shape), strides, dilations, pads, auto_pad)
    operands = dequantized(b, x, x_scale, x_zero), dequantized(b, weight, weight_scale, weight_zero, 0)
    real = b.conv(*operands, dequantized_bias(b, bias, x_scale, weight_scale), groups=group, **geometry)
    return quantize_linear(b, real, scale, zero)
