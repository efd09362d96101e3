"""Activation functions, clipping, softmax and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnferry.formats.torch.reader.ops.arithmetic import combine
from nnferry.formats.torch.reader.overloads import Scalar, Term
from nnferry.formats.torch.reader.promotion import (
    as_type,
    filled,
    floating,
    result_type,
    scaled,
)
from nnferry.formats.torch.reader.table import at_least_1d, aten, no_training
from nnferry.ir import BOOL, FLOAT32, Builder, DType, OpName, Value, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import slice_axis

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _plain(name: str, formula: Callable[[Builder, Value], Value]) -> None:
    @aten(name)
    def activation(b: Builder, x: Value) -> Value:
        return formula(b, x)


@aten("hardtanh")
def hardtanh(b: Builder, x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    if x.is_float:
        return b.clip(x, low=float(min_val), high=float(max_val))
    return b.minimum(b.maximum(x, as_type(b, min_val, x.dtype)), as_type(b, max_val, x.dtype))


@aten("leaky_relu")
def leaky_relu(b: Builder, x: Value, negative_slope: float = 0.01) -> Value:
    return b.leaky_relu(x, slope=negative_slope)


@aten("rrelu")
def rrelu(
    b: Builder, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Value:
    no_training(training, "RReLU")
    return b.leaky_relu(x, slope=(lower + upper) / 2)


@aten("prelu")
def prelu(b: Builder, x: Value, weight: Value) -> Value:
    slope = b.reshape(weight, []) if weight.size == 1 else along_axis(b, weight, 1, max(x.rank, 2))
    return b.prelu(x, slope)


@aten("_prelu_kernel")
def broadcast_prelu(b: Builder, x: Value, weight: Value) -> Value:
    return b.prelu(x, weight)


@aten("elu")
def elu(b: Builder, x: Value, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    x = floating(b, x)
    if input_scale > 0:
        return scaled(b, b.elu(scaled(b, x, input_scale), alpha=alpha * input_scale), scale / input_scale)
    return scaled(b, b.add(b.relu(x), b.mul(b.expm1(b.mul(b.minimum(x, 0), input_scale)), alpha)), scale)


@aten("celu")
def celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    require(alpha != 0, "alpha cannot be 0")
    return elu(b, x, alpha, 1.0, 1 / alpha)


@aten("gelu")
def gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"unknown approximation {approximate!r}")
    return b.gelu(x, approximate=approximate == "tanh")


@aten("softplus")
def softplus(b: Builder, x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    require(beta != 0, "beta cannot be 0")
    smooth = scaled(b, b.softplus(scaled(b, x, beta)), 1 / beta)
    # From 20 on, softplus is its argument to within rounding.
    return smooth if threshold >= 20 else b.where(b.greater(scaled(b, x, beta), threshold), x, smooth)


@aten("threshold")
def threshold(b: Builder, x: Value, threshold: Scalar, value: Scalar) -> Value:
    return b.where(b.less_equal(x, as_type(b, threshold, x.dtype)), as_type(b, value, x.dtype), x)


@aten("hardshrink")
def hardshrink(b: Builder, x: Value, lambd: float = 0.5) -> Value:
    return b.where(b.less_equal(b.abs(floating(b, x)), lambd), 0, x)


@aten("softshrink")
def softshrink(b: Builder, x: Value, lambd: float = 0.5) -> Value:
    return b.sub(x, b.clip(x, low=-lambd, high=lambd))


@aten("glu")
def glu(b: Builder, x: Value, dim: int = -1) -> Value:
    half = x.shape[normalize_axis(dim, x.rank)] // 2
    return b.mul(slice_axis(b, x, dim, 0, half), b.sigmoid(slice_axis(b, x, dim, half)))


def _softmax(op: OpName) -> None:
    @aten(op, f"special_{op}")
    def softmax(b: Builder, x: Value, dim: int, dtype: DType | None = None) -> Value:
        result = b.apply(op, at_least_1d(b, as_type(b, x, dtype)), axis=dim)[0]
        return result if x.rank else b.reshape(result, [])

    @aten(f"_{op}")
    def kernel(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
        return softmax(b, x, dim, FLOAT32 if half_to_float else None)


_softmax("softmax")
_softmax("log_softmax")


@aten("_safe_softmax")
def safe_softmax(b: Builder, x: Value, dim: int, dtype: DType | None = None) -> Value:
    """Zeros, not NaN, where everything is masked."""
    x = floating(b, as_type(b, x, dtype))
    return b.where(b.equal(b.reduce_max(x, axes=[dim]), -math.inf), 0, b.softmax(x, axis=dim))


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", memory="same")
def dropout(b: Builder, x: Value, p: float, train: bool) -> Value:
    no_training(train and p > 0, "dropout")
    return x


@aten("native_dropout")
def native_dropout(b: Builder, x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    return dropout(b, x, p, train is not False), filled(b, x.shape, True, BOOL)


@aten("sigmoid", "special_expit")
def sigmoid(b: Builder, x: Value) -> Value:
    return b.sigmoid(floating(b, x))


_plain("tanh", lambda b, x: b.tanh(floating(b, x)))
_plain("relu", lambda b, x: b.relu(x))
_plain("relu6", lambda b, x: hardtanh(b, x, 0, 6))
_plain("silu", lambda b, x: b.silu(x))
_plain("hardswish", lambda b, x: b.hard_swish(x))
_plain("hardsigmoid", lambda b, x: b.hard_sigmoid(x, alpha=1 / 6, beta=0.5))
_plain("mish", lambda b, x: b.mul(x, b.tanh(b.softplus(x))))
_plain("log_sigmoid", lambda b, x: b.neg(b.softplus(b.neg(x))))
_plain("selu", lambda b, x: elu(b, x, _SELU_ALPHA, _SELU_SCALE))


@aten("clamp", "clip", "clamp_min")
def clamp(b: Builder, x: Value, min: Term | None = None, max: Term | None = None) -> Value:
    x = b.cast(x, dtype=result_type(x, *(bound for bound in (min, max) if bound is not None)))
    low = -math.inf if min is None else min
    high = math.inf if max is None else max
    if x.is_float and isinstance(low, int | float) and isinstance(high, int | float):
        return b.clip(x, low=float(low), high=float(high))
    x = x if min is None else combine(b, "maximum", x, as_type(b, min, x.dtype))
    return x if max is None else combine(b, "minimum", x, as_type(b, max, x.dtype))


@aten("clamp_max")
def clamp_max(b: Builder, x: Value, max: Term) -> Value:
    return clamp(b, x, None, max)
