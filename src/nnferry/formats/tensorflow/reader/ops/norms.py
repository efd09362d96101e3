"""Normalisation."""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.operands import channel_axis
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.pooling import local_response_norm
from nnferry.frontend.operands import check_rank
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.movement import along_axis, move_axis
from nnferry.ops.norms import batch_norm


@reads(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    results="y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def fused_batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    require(x.rank in (4, 5), f"cannot normalise {x.type}")
    check_operands(FLOATS, scale, offset, mean, variance)
    axis = channel_axis(data_format, x.rank)
    dtype = x.dtype
    x = b.cast(x, dtype=scale.dtype)
    if not is_training:
        return [b.cast(batch_norm(b, x, scale, offset, mean, variance, epsilon, axis), dtype=dtype), mean, variance]
    # Keras computes layer normalisation this way too.
    axes = [other for other in range(x.rank) if other != axis]
    scale, offset = (along_axis(b, vector, axis, x.rank) for vector in (scale, offset))
    y = b.layer_norm(x, scale, offset, axes=axes, epsilon=epsilon)
    center = b.reduce_mean(x, axes=axes)
    count = dims.product(x.shape[other] for other in axes)
    spread = b.div(b.reduce_sum(b.square(b.sub(x, center)), axes=axes), dims.maximum(count - 1, 1))
    moments = [b.flatten(center), b.flatten(spread)]
    if (rate := exponential_avg_factor) != 1:
        moments = [
            b.add(b.mul(old, 1 - rate), b.mul(new, rate)) for old, new in zip((mean, variance), moments, strict=True)
        ]
    return [b.cast(y, dtype=dtype), *moments]


@reads("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    check_rank(x, 4)
    check_operands(FLOATS, x, variance)
    return batch_norm(b, x, scale if scale_after_normalization else None, offset, mean, variance, variance_epsilon, 3)


@reads("LRN")
def lrn(
    b: Builder, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    check_rank(x, 4)
    check_operands(FLOATS, x)
    y = local_response_norm(b, move_axis(b, x, -1, 1), depth_radius, depth_radius, alpha, beta, bias)
    return move_axis(b, y, 1, -1)


@reads("AdjustContrastv2")
def adjust_contrast(b: Builder, x: Value, factor: Value) -> Value:
    mean = b.reduce_mean(x, axes=[-3, -2])
    return b.add(b.mul(b.sub(x, mean), b.cast(factor, dtype=x.dtype)), mean)
