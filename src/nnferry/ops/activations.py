"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Array, AxisRule, Builder, TensorType, Value, op
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.elementwise import ELEMENTWISE, FLOATS, NUMBERS, check_operands, unary
from nnferry.ops.unary import error_function

relu = unary("relu", NUMBERS, lambda x: np.maximum(x, 0))
sigmoid = unary("sigmoid", FLOATS, lambda x: 1 / (1 + np.exp(-x)))
silu = unary("silu", FLOATS, lambda x: x / (1 + np.exp(-x)))
hard_swish = unary("hard_swish", FLOATS, lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
softplus = unary("softplus", FLOATS, lambda x: np.logaddexp(x, 0))

relu.expansion(lambda b, x: b.maximum(x, 0))
sigmoid.expansion(lambda b, x: b.div(1, b.add(b.exp(b.neg(x)), 1)))
silu.expansion(lambda b, x: b.mul(x, b.sigmoid(x)))
hard_swish.expansion(lambda b, x: b.mul(x, b.hard_sigmoid(x, alpha=1 / 6, beta=0.5)))
softplus.expansion(lambda b, x: b.add(b.relu(x), b.log1p(b.exp(b.neg(b.abs(x))))))


def _same_floats(x: Value) -> TensorType:
    check_operands(FLOATS, x)
    return x.type.with_dtype(x.dtype)


@op("clip", axis_rule=ELEMENTWISE)
def clip(x: Value, *, low: float = -math.inf, high: float = math.inf) -> TensorType:
    """Floats between fixed bounds; `high` wins if they cross. All else is maximum and minimum."""
    return _same_floats(x)


clip.reference(lambda x, *, low, high: np.minimum(np.maximum(x, low), high))
clip.identity_when(lambda x, *, low, high: low == -math.inf and high == math.inf)


@clip.expansion
def _(b: Builder, x: Value, *, low: float, high: float) -> Value:
    x = x if low == -math.inf else b.maximum(x, low)
    return x if high == math.inf else b.minimum(x, high)


@op("leaky_relu", axis_rule=ELEMENTWISE)
def leaky_relu(x: Value, *, slope: float) -> TensorType:
    return _same_floats(x)


leaky_relu.reference(lambda x, *, slope: np.where(x < 0, x * slope, x))
leaky_relu.expansion(lambda b, x, *, slope: b.prelu(x, slope))


@op("prelu", axis_rule=ELEMENTWISE)
def prelu(x: Value, slope: Value) -> TensorType:
    """The slope broadcasts as in NumPy."""
    check_operands(NUMBERS, x, slope)
    return TensorType(x.dtype, broadcast_shapes(x.shape, slope.shape))


prelu.reference(lambda x, slope: np.where(x < 0, x * slope, x))
prelu.expansion(lambda b, x, slope: b.add(b.relu(x), b.mul(b.minimum(x, 0), slope)))


@op("elu", axis_rule=ELEMENTWISE)
def elu(x: Value, *, alpha: float = 1.0) -> TensorType:
    return _same_floats(x)


elu.reference(lambda x, *, alpha: np.where(x < 0, alpha * np.expm1(x), x))
elu.expansion(lambda b, x, *, alpha: b.add(b.relu(x), b.mul(b.expm1(b.minimum(x, 0)), alpha)))


@op("hard_sigmoid", axis_rule=ELEMENTWISE)
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> TensorType:
    return _same_floats(x)


hard_sigmoid.reference(lambda x, *, alpha, beta: np.clip(x * alpha + beta, 0, 1))
hard_sigmoid.expansion(lambda b, x, *, alpha, beta: b.clip(b.add(b.mul(x, alpha), beta), low=0.0, high=1.0))

_GELU_CUBIC = 0.044715
_GELU_SCALE = math.sqrt(2 / math.pi)


@op("gelu", axis_rule=ELEMENTWISE)
def gelu(x: Value, *, approximate: bool = False) -> TensorType:
    """`approximate` selects the tanh form."""
    return _same_floats(x)


@gelu.reference
def _(x: Array, *, approximate: bool) -> Array:
    gate = np.tanh(_GELU_SCALE * (x + _GELU_CUBIC * x * x * x)) if approximate else error_function(x * math.sqrt(0.5))
    return np.asarray(0.5 * x * (1 + gate))


@gelu.expansion
def _(b: Builder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        gate = b.tanh(b.mul(x, b.add(b.mul(b.square(x), _GELU_CUBIC * _GELU_SCALE), _GELU_SCALE)))
    else:
        gate = b.erf(b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(gate, 1))


@op("softmax", axis_rule=AxisRule())
def softmax(x: Value, *, axis: int) -> TensorType:
    return _same_floats(x)


@softmax.expansion
def _(b: Builder, x: Value, *, axis: int) -> Value:
    powers = b.exp(b.sub(x, b.reduce_max(x, axes=[axis])))
    return b.div(powers, b.reduce_sum(powers, axes=[axis]))


@op("log_softmax", axis_rule=AxisRule())
def log_softmax(x: Value, *, axis: int) -> TensorType:
    return _same_floats(x)


@log_softmax.expansion
def _(b: Builder, x: Value, *, axis: int) -> Value:
    shifted = b.sub(x, b.reduce_max(x, axes=[axis]))
    return b.sub(shifted, b.log(b.reduce_sum(b.exp(shifted), axes=[axis])))
