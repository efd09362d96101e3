"""Normalisation."""

from __future__ import annotations

from nnferry.ir import Builder, TensorType, Value, dims, op, require
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.elementwise import ELEMENTWISE, FLOATS, check_operands
from nnferry.ops.movement import along_axis, reshape_to


def _normalized(x: Value, *affine: Value | None) -> TensorType:
    given = [value for value in affine if value is not None]
    check_operands(FLOATS, x, *given)
    require(all(value.rank <= x.rank for value in given), "the scale and bias cannot have more axes than the data")
    return TensorType(x.dtype, broadcast_shapes(x.shape, *(value.shape for value in given)))


def scale_and_shift(b: Builder, x: Value, scale: Value | None, bias: Value | None) -> Value:
    x = x if scale is None else b.mul(x, scale)
    return x if bias is None else b.add(x, bias)


@op("layer_norm", axis_rule=ELEMENTWISE)
def layer_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: tuple[int, ...], epsilon: float
) -> TensorType:
    """Zero mean and unit variance over any axes; then scale and bias, which broadcast as in NumPy.

    Over the spatial axes, with a scale and bias for each channel, this is instance normalisation.
    """
    return _normalized(x, scale, bias)


@layer_norm.expansion
def _(b: Builder, x: Value, scale: Value | None, bias: Value | None, *, axes: tuple[int, ...], epsilon: float) -> Value:
    return scale_and_shift(b, _unit_rms(b, b.sub(x, b.reduce_mean(x, axes=axes)), axes, epsilon), scale, bias)


@op("rms_norm", axis_rule=ELEMENTWISE)
def rms_norm(x: Value, scale: Value | None = None, *, axes: tuple[int, ...], epsilon: float) -> TensorType:
    return _normalized(x, scale)


rms_norm.expansion(
    lambda b, x, scale, *, axes, epsilon: scale_and_shift(b, _unit_rms(b, x, axes, epsilon), scale, None)
)


def _unit_rms(b: Builder, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return b.mul(x, b.rsqrt(b.add(b.reduce_mean(b.square(x), axes=axes), epsilon)))


def _per_channel(b: Builder, vector: Value | None, x: Value, axis: int = 1) -> Value | None:
    require(vector is None or vector.rank == 1, f"needs one value for each channel, not {vector and vector.type}")
    return None if vector is None else along_axis(b, vector, axis, x.rank)


def batch_norm(
    b: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
    axis: int = 1,
) -> Value:
    """With stored statistics, it is one multiplication and one addition. All but x are vectors along `axis`."""
    factor = scale_and_shift(b, b.rsqrt(b.add(variance, epsilon)), scale, None)
    shift = scale_and_shift(b, b.neg(mean), factor, bias)
    return scale_and_shift(b, x, _per_channel(b, factor, x, axis), _per_channel(b, shift, x, axis))


def instance_norm(b: Builder, x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    return b.layer_norm(x, _per_channel(b, scale, x), _per_channel(b, bias, x), axes=range(2, x.rank), epsilon=epsilon)


def group_norm(b: Builder, x: Value, scale: Value | None, bias: Value | None, groups: int, epsilon: float) -> Value:
    """The scale and bias have one value for each channel."""
    require(x.rank >= 2 and groups > 0, f"cannot normalise {x.type} in {groups} groups")
    grouped = reshape_to(b, x, [x.shape[0], groups, dims.product(x.shape[1:]) // groups])
    normalized = reshape_to(b, b.layer_norm(grouped, axes=[2], epsilon=epsilon), x.shape)
    return scale_and_shift(b, normalized, _per_channel(b, scale, x), _per_channel(b, bias, x))
