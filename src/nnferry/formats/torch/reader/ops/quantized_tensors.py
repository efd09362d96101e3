"""Making and unmaking quantised tensors, and the `quantized::` operators that have no packed weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops import activations, matrices, movement, norms
from nnferry.formats.torch.reader.ops.quantization import parameters
from nnferry.formats.torch.reader.overloads import QuantizedTensors, Sizes
from nnferry.formats.torch.reader.quantized import real_numbers
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.tensors import QUANTIZED_TYPES
from nnferry.formats.torch.reader.values import Quantized, qparams
from nnferry.ir import FLOAT32, Builder, DType, Quantization, Value, require
from nnferry.ops.quantization import integer_range


def _integer_type(code: int) -> DType:
    if code not in QUANTIZED_TYPES:
        raise UnsupportedError("tensors can be quantised to quint8, qint8 and qint32 only")
    return QUANTIZED_TYPES[code]


def _typed(params: Quantization, dtype: DType) -> Quantization:
    return qparams(params.scale, params.zero_point, dtype, params.axis)


@aten("quantize_per_tensor")
def quantize(b: Builder, x: Value, scale: float | Value, zero_point: int | Value, dtype: int) -> Quantized:
    return quantize_channels(b, x, scale, zero_point, None, dtype)


@aten("quantize_per_channel")
def quantize_channels(
    b: Builder, x: Value, scales: float | Value, zero_points: int | Value, axis: int | None, dtype: int
) -> Quantized:
    if isinstance(zero_points, Value) and zero_points.is_float:
        raise UnsupportedError("zero points must be integers")
    params = _typed(parameters(x, scales, zero_points, axis), _integer_type(dtype))
    return Quantized(b.quantize(x, params=params, dtype=_integer_type(dtype)), params)


@aten("_make_per_tensor_quantized_tensor", "_make_per_channel_quantized_tensor")
def from_integers(
    b: Builder, x: Value, scale: float | Value, zero_point: int | Value, axis: int | None = None
) -> Quantized:
    require(x.dtype in QUANTIZED_TYPES.values(), f"{x.type} cannot hold a quantised tensor")
    return Quantized(x, _typed(parameters(x, scale, zero_point, axis), x.dtype))


@aten("dequantize")
def dequantize(b: Builder, x: Quantized | QuantizedTensors) -> Any:
    return real_numbers(b, x)


@aten("dequantize")
def dequantize_floats(b: Builder, x: Value) -> Value:
    return b.cast(x, dtype=FLOAT32)


@aten("is_quantized")
def is_quantized(b: Builder, x: Any) -> bool:
    return isinstance(x, Quantized)


@aten("int_repr")
def integers(b: Builder, x: Quantized) -> Value:
    return x.integers


@aten("q_scale")
def scale_of(b: Builder, x: Quantized) -> float:
    require(x.params.axis is None, "the tensor has a scale for each channel")
    return float(x.params.scale)


@aten("q_zero_point")
def zero_point_of(b: Builder, x: Quantized) -> int:
    require(x.params.axis is None, "the tensor has a zero point for each channel")
    return int(x.params.zero_point)


def _arithmetic(suffix: str, finish: Callable[[Builder, Value], Value]) -> None:
    """The operators that have a form with a ReLU."""

    @aten(f"quantized::add{suffix}")
    def add(b: Builder, x: Quantized, y: Quantized, scale: float, zero_point: int) -> Quantized:
        return x.rounding(b, finish(b, b.add(x.real(b), y.real(b))), scale, zero_point)

    @aten(f"quantized::mul{suffix}")
    def mul(b: Builder, x: Quantized, y: Quantized, scale: float, zero_point: int) -> Quantized:
        return x.rounding(b, finish(b, b.mul(x.real(b), y.real(b))), scale, zero_point)

    @aten(f"quantized::add{suffix}", f"quantized::add_scalar{suffix}")
    def add_number(b: Builder, x: Quantized, number: float | Value) -> Quantized:
        """The number is rounded to whole steps and moves the zero point. If that leaves the type, the scale grows."""
        scale, (low, high) = scale_of(b, x), integer_range(x.integers.dtype)
        steps = round(_known(number) / scale)
        zero = zero_point_of(b, x) - steps
        growth = (max(high, zero) - min(low, zero)) / (high - low)
        return x.rounding(b, finish(b, b.add(x.real(b), steps * scale)), scale * growth, min(max(zero, low), high))

    @aten(f"quantized::mul{suffix}", f"quantized::mul_scalar{suffix}")
    def mul_number(b: Builder, x: Quantized, number: float | Value) -> Quantized:
        factor, zero = _known(number), zero_point_of(b, x)
        scale = abs(factor) * scale_of(b, x)
        if factor <= 0:
            scale, zero = (scale, sum(integer_range(x.integers.dtype)) - zero) if factor else (1.0, 0)
        return x.rounding(b, finish(b, b.mul(x.real(b), factor)), scale, zero)

    @aten(f"quantized::add{suffix}")
    def add_to_number(b: Builder, number: float, x: Quantized) -> Quantized:
        return add_number(b, x, number)

    @aten(f"quantized::mul{suffix}")
    def mul_of_number(b: Builder, number: float, x: Quantized) -> Quantized:
        return mul_number(b, x, number)

    @aten(f"quantized::cat{suffix}")
    def cat(b: Builder, tensors: QuantizedTensors, dim: int, scale: float | None, zero_point: int | None) -> Quantized:
        joined = movement.cat(b, real_numbers(b, tensors), dim)
        return tensors[0].rounding(b, finish(b, joined), scale, zero_point)

    @aten(*(f"quantized::batch_norm{rank}{suffix}" for rank in ("", "1d", "2d", "3d")), f"quantized_batch_norm{suffix}")
    def batch_norm(
        b: Builder,
        x: Quantized,
        weight: Value | None,
        bias: Value | None,
        mean: Value,
        var: Value,
        eps: float,
        scale: float,
        zero_point: int,
    ) -> Quantized:
        y = norms.batch_norm(b, x.real(b), weight, bias, mean, var, False, 0.0, eps)
        return x.rounding(b, finish(b, y), scale, zero_point)


_arithmetic("", lambda b, x: x)
_arithmetic("_relu", lambda b, x: b.relu(x))


def _known(number: float | Value) -> float:
    if isinstance(number, Value) and not (number.is_constant and number.size == 1):
        raise UnsupportedError("the number sets the result's scale, so it must be constant")
    known = float(number.array().item() if isinstance(number, Value) else number)
    require(np.isfinite(known), "the number must be finite")
    return known


@aten("quantized::matmul")
def matmul(b: Builder, x: Quantized, y: Quantized, scale: float, zero_point: int) -> Quantized:
    return x.rounding(b, matrices.matmul(b, x.real(b), y.real(b)), scale, zero_point)


@aten("quantized::hardswish")
def hardswish(b: Builder, x: Quantized, scale: float, zero_point: int) -> Quantized:
    return x.rounding(b, b.hard_swish(x.real(b)), scale, zero_point)


@aten("quantized::sigmoid")
def sigmoid(b: Builder, x: Quantized, output_scale: float, output_zero_point: int) -> Quantized:
    return x.rounding(b, b.sigmoid(x.real(b)), output_scale, output_zero_point)


@aten("quantized::softmax")
def softmax(b: Builder, x: Quantized, dim: int, scale: float, zero_point: int) -> Quantized:
    return x.rounding(b, b.softmax(x.real(b), axis=dim), scale, zero_point)


@aten("quantized::leaky_relu")
def leaky_relu(b: Builder, x: Quantized, slope: float, inplace: bool, scale: float, zero_point: int) -> Quantized:
    """PyTorch ignores `inplace` here."""
    return x.rounding(b, b.leaky_relu(x.real(b), slope=slope), scale, zero_point)


@aten("quantized::prelu")
def prelu(b: Builder, x: Quantized, weight: Quantized, scale: float, zero_point: int) -> Quantized:
    return x.rounding(b, activations.prelu(b, x.real(b), weight.real(b)), scale, zero_point)


@aten("quantized::elu")
def elu(
    b: Builder,
    x: Quantized,
    output_scale: float,
    output_zero_point: int,
    alpha: float = 1.0,
    scale: float = 1.0,
    input_scale: float = 1.0,
) -> Quantized:
    return x.rounding(b, activations.elu(b, x.real(b), alpha, scale, input_scale), output_scale, output_zero_point)


@aten("quantized::celu")
def celu(b: Builder, x: Quantized, scale: float, zero_point: int, alpha: float = 1.0) -> Quantized:
    return x.rounding(b, activations.celu(b, x.real(b), alpha), scale, zero_point)


@aten("quantized::layer_norm", memory="dense")
def layer_norm(
    b: Builder,
    x: Quantized,
    normalized_shape: Sizes,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    output_scale: float,
    output_zero_point: int,
) -> Quantized:
    y = norms.layer_norm(b, x.real(b), normalized_shape, weight, bias, eps)
    return x.rounding(b, y, output_scale, output_zero_point)


@aten("quantized::group_norm")
def group_norm(
    b: Builder,
    x: Quantized,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    scale: float,
    zero_point: int,
) -> Quantized:
    return x.rounding(b, norms.group_norm(b, x.real(b), groups, weight, bias, eps), scale, zero_point)


@aten("quantized::instance_norm")
def instance_norm(
    b: Builder, x: Quantized, weight: Value | None, bias: Value | None, eps: float, scale: float, zero_point: int
) -> Quantized:
    return x.rounding(b, norms.instance_norm(b, x.real(b), weight, bias, None, None, True, 0.0, eps), scale, zero_point)


@aten("quantized::dropout")
def dropout(
    b: Builder, x: Quantized, scale: float, zero_point: int, p: float = 0.5, training: bool = False
) -> Quantized:
    return x.rounding(b, activations.dropout(b, x.real(b), p, training), scale, zero_point)
