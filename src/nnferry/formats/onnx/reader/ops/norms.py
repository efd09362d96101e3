"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.elements import BFLOAT16, CODES, element_type
from nnferry.formats.onnx.reader.operands import (
    axes_in,
    axis_in,
    expect_floats,
    expect_rank,
    expect_rank_from,
    static_size,
)
from nnferry.formats.onnx.reader.table import Ints, NodeContext, reads
from nnferry.frontend.composites.pooling import local_response_norm
from nnferry.ir import FLOAT16, FLOAT32, Builder, DType, Value, require
from nnferry.ir.types import same_size
from nnferry.ops import norms

_FLOAT = CODES["FLOAT"]


def stashed(b: Builder, x: Value, stash_type: int = _FLOAT) -> Value:
    """x in the precision of its statistics, which is never made lower than its own."""
    expect_floats(x)
    return b.cast(x, dtype=max(x.dtype, _stash_dtype(stash_type), key=lambda dtype: dtype.itemsize))


def _stash_dtype(stash_type: int) -> DType:
    if stash_type == 0:  # no type: the input's own will do
        return FLOAT16
    found = element_type(stash_type)
    require(found is BFLOAT16 or (isinstance(found, np.dtype) and found.kind == "f"), "stash_type must be a float type")
    return found if isinstance(found, np.dtype) else FLOAT32


def _like(b: Builder, x: Value, value: Value | None) -> Value | None:
    return None if value is None else b.cast(value, dtype=x.dtype)


def _check_channels(x: Value, *vectors: Value) -> None:
    for vector in vectors:
        expect_rank(vector, 1, "each parameter")
        same_size(x.shape[min(1, x.rank - 1)], vector.shape[0], "the channels of the data and of the parameters")


@reads("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    ctx: NodeContext,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 0,
) -> Value:
    """Before opset 14, training shows as extra outputs. `momentum` concerns only those."""
    if training_mode or any(ctx.outputs[1:]):
        raise UnsupportedError("training mode is not supported; export the model for inference")
    expect_floats(x, scale, bias, mean, variance)
    expect_rank_from(x, 1)
    wide = FLOAT32 if x.dtype == FLOAT16 else x.dtype
    scale, bias, mean, variance = (b.cast(value, dtype=wide) for value in (scale, bias, mean, variance))
    factor = b.mul(scale, b.rsqrt(b.add(variance, epsilon)))
    shift = b.sub(bias, b.mul(mean, factor))
    if x.rank > 1 and (spatial or factor.rank == 1):
        _check_channels(x, scale, bias, mean, variance)
        factor, shift = (b.unsqueeze(vector, axes=range(1, x.rank - 1)) for vector in (factor, shift))
    return b.cast(b.add(b.mul(b.cast(x, dtype=wide), factor), shift), dtype=x.dtype)


@reads("InstanceNormalization")
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    expect_rank_from(x, 3)
    _check_channels(x, scale, bias)
    return norms.instance_norm(b, x, scale, bias, epsilon)


@reads("LayerNormalization")
def layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    ctx: NodeContext,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Value]:
    axes = range(axis_in(axis, x.rank), x.rank)
    wide = stashed(b, x, stash_type)
    y = b.layer_norm(wide, _like(b, wide, scale), _like(b, wide, bias), axes=axes, epsilon=epsilon)
    results = [b.cast(y, dtype=x.dtype)]
    if ctx.wants(1) or ctx.wants(2):
        mean = b.reduce_mean(wide, axes=axes)
        statistics = mean, inverse_rms(b, b.sub(wide, mean), axes, epsilon)
        results += [b.cast(value, dtype=_stash_dtype(stash_type) if stash_type else x.dtype) for value in statistics]
    return results


def inverse_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return b.rsqrt(b.add(b.reduce_mean(b.square(x), axes=axes), epsilon))


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> list[Value]:
    """ONNX Runtime's simplified norm has the second result."""
    wide, axes = stashed(b, x, stash_type), range(axis_in(axis, x.rank), x.rank)
    y = b.rms_norm(wide, _like(b, wide, scale), axes=axes, epsilon=epsilon)
    return [b.cast(y, dtype=scale.dtype), inverse_rms(b, wide, axes, epsilon)]


@reads("GroupNormalization")
def group_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    ctx: NodeContext,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Value:
    expect_rank_from(x, 2)
    channels = static_size(x.shape[1], "the number of channels")
    require(num_groups > 0 and channels % num_groups == 0, f"{channels} channels do not make {num_groups} groups")
    if ctx.opset < 21 and scale.shape == bias.shape == (num_groups,):
        group_of = b.floor_div(b.range(0, channels, 1), max(channels // num_groups, 1))
        scale, bias = (b.gather(vector, group_of, axis=0) for vector in (scale, bias))
    _check_channels(x, scale, bias)
    wide = stashed(b, x, stash_type)
    y = norms.group_norm(b, wide, _like(b, wide, scale), _like(b, wide, bias), num_groups, epsilon)
    return b.cast(y, dtype=x.dtype)


@reads("MeanVarianceNormalization", since=9)
def mean_variance_norm(b: Builder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    """Here epsilon is added to the deviation, not to the variance."""
    expect_floats(x)
    reduced = axes_in(axes or range(x.rank), x.rank)
    centered = b.sub(x, b.reduce_mean(x, axes=reduced))
    return b.div(centered, b.add(b.sqrt(b.reduce_mean(b.square(centered), axes=reduced)), epsilon))


@reads("MeanVarianceNormalization")
def early_mean_variance_norm(b: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1) -> Value:
    """ONNX Runtime's axes, which take in the batch."""
    expect_floats(x)
    expect_rank_from(x, 2)
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    centered = b.sub(x, b.reduce_mean(x, axes=axes))
    return b.div(centered, b.sqrt(b.reduce_mean(b.square(centered), axes=axes))) if normalize_variance else centered


@reads("LpNormalization")
def lp_norm(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    expect_floats(x)
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    axes = [axis_in(axis, x.rank)]
    norm = b.reduce_sum(b.abs(x), axes=axes) if p == 1 else b.sqrt(b.reduce_sum(b.square(x), axes=axes))
    return b.div(x, b.where(b.equal(norm, 0), 1, norm))


@reads("LRN")
def lrn(b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    expect_floats(x)
    require(size > 0, f"the size cannot be {size}")
    y = local_response_norm(b, stashed(b, x), (size - 1) // 2, size // 2, alpha / size, beta, bias)
    return b.cast(y, dtype=x.dtype)
