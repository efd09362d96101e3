"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.formats.torch.reader.ops.reductions import vector_norm
from nnferry.formats.torch.reader.overloads import Ints, Size, Sizes
from nnferry.formats.torch.reader.table import FOR_TRAINING, aten, axis_of
from nnferry.frontend.operands import require_at
from nnferry.ir import FLOAT32, FLOAT64, Builder, Value
from nnferry.ops import norms
from nnferry.ops.movement import along_axis


def _own_statistics(b: Builder, x: Value, weight: Value | None, bias: Value | None, axes: Ints, eps: float) -> Value:
    scale, shift = (each and along_axis(b, each, 1, x.rank) for each in (weight, bias))
    return b.layer_norm(x, scale, shift, axes=axes, epsilon=eps)


def _channel_norm(name: str, other_axes: Ints) -> Callable[..., Value]:
    @aten(name)
    def norm(
        b: Builder,
        x: Value,
        weight: Value | None,
        bias: Value | None,
        running_mean: Value | None,
        running_var: Value | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool = False,
    ) -> Value:
        require_at(b, x.rank >= 2 and x.is_float, f"needs floats with channels, not {x.type}")
        if not training and running_mean is not None and running_var is not None:
            scale, shift = (each and b.cast(each, dtype=x.dtype) for each in (weight, bias))
            mean, variance = (b.cast(each, dtype=x.dtype) for each in (running_mean, running_var))
            return norms.batch_norm(b, x, scale, shift, mean, variance, eps)
        if running_mean is not None:
            b.note(f"{name} is in training mode: it uses its input's statistics, and its running ones are not updated")
        return _own_statistics(b, x, weight, bias, [*other_axes, *range(2, x.rank)], eps)

    return norm


batch_norm = _channel_norm("batch_norm", [0])
instance_norm = _channel_norm("instance_norm", [])


@aten("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    return batch_norm(b, x, weight, bias, mean, variance, training, momentum, eps), FOR_TRAINING, FOR_TRAINING


@aten("_native_batch_norm_legit")
def batch_norm_without_statistics(
    b: Builder, x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: float, eps: float
) -> tuple[Any, ...]:
    return native_batch_norm(b, x, weight, bias, None, None, training, momentum, eps)


@aten("_native_batch_norm_legit_no_training")
def batch_norm_for_inference(
    b: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    return native_batch_norm(b, x, weight, bias, mean, variance, False, momentum, eps)


def _trailing_axes(b: Builder, x: Value, shape: Sizes) -> range:
    require_at(b, 0 < len(shape) <= x.rank, f"cannot normalise {len(shape)} axes of {x.type}")
    return range(x.rank - len(shape), x.rank)


@aten("layer_norm", memory="dense")
def layer_norm(
    b: Builder,
    x: Value,
    normalized_shape: Sizes,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return b.layer_norm(x, weight, bias, axes=_trailing_axes(b, x, normalized_shape), epsilon=eps)


@aten("native_layer_norm", memory="dense")
def native_layer_norm(
    b: Builder, x: Value, normalized_shape: Sizes, weight: Value | None, bias: Value | None, eps: float
) -> tuple[Any, ...]:
    return layer_norm(b, x, normalized_shape, weight, bias, eps), FOR_TRAINING, FOR_TRAINING


@aten("rms_norm")
def rms_norm(
    b: Builder, x: Value, normalized_shape: Sizes, weight: Value | None = None, eps: float | None = None
) -> Value:
    if eps is None:
        eps = float(np.finfo(FLOAT64 if x.dtype == FLOAT64 else FLOAT32).eps)
    return b.rms_norm(x, weight, axes=_trailing_axes(b, x, normalized_shape), epsilon=eps)


@aten("group_norm")
def group_norm(
    b: Builder,
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return norms.group_norm(b, x, weight, bias, num_groups, eps)


@aten("native_group_norm")
def native_group_norm(
    b: Builder, x: Value, weight: Value | None, bias: Value | None, n: Size, c: Size, area: Size, group: int, eps: float
) -> tuple[Any, ...]:
    return norms.group_norm(b, x, weight, bias, group, eps), FOR_TRAINING, FOR_TRAINING


@aten("norm_except_dim")
def norm_except_dim(b: Builder, v: Value, pow: int = 2, dim: int = 0) -> Value:
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != axis_of(v, dim)]
    return vector_norm(b, v, pow, axes, keepdim=dim != -1) if axes else b.abs(v)


@aten("_weight_norm")
def weight_norm(b: Builder, v: Value, g: Value, dim: int = 0) -> Value:
    return b.mul(v, b.div(g, norm_except_dim(b, v, 2, dim)))


@aten("_weight_norm_interface")
def weight_norm_kernel(b: Builder, v: Value, g: Value, dim: int = 0) -> tuple[Any, ...]:
    return weight_norm(b, v, g, dim), FOR_TRAINING
