"""Normalisation."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import local_response_norm, spatial_response_norm
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops import norms
from nnferry.ops.movement import along_axis


def channel_count(x: Value) -> dims.Dim:
    require(x.rank >= 2, f"{x.type} has no channels")
    return x.shape[1]


@reads("BatchNorm", param="batch_norm_param")
def batch_norm(b: Builder, x: Value, *, ctx: NodeContext, eps: float, use_global_stats: bool | None = None) -> Value:
    if use_global_stats is False:
        return b.layer_norm(x, axes=[0, *range(2, x.rank)], epsilon=eps)
    mean, variance, count = ctx.blobs([channel_count(x)], [channel_count(x)], [1])
    factor = 1 / count.scalar() if count.scalar() else 0.0  # the statistics are stored as running sums
    return norms.batch_norm(b, x, None, None, b.mul(mean, factor), b.mul(variance, factor), eps)


@reads("BN", param="bn_param")
def segnet_batch_norm(b: Builder, x: Value, *, ctx: NodeContext, bn_mode: str | None = None) -> Value:
    """For inference, SegNet's tools fold the statistics into the scale and the shift."""
    if bn_mode is None:
        raise UnsupportedError("forks disagree on what BN computes; SegNet's is read if it has a bn_mode")
    scale, shift = (b.reshape(blob, [-1]) for blob in ctx.blobs(*[[channel_count(x), 1, 1]] * 2))
    if bn_mode == "LEARN":
        x = b.layer_norm(x, axes=[0, *range(2, x.rank)], epsilon=1e-9)
    return norms.scale_and_shift(b, x, along_axis(b, scale, 1, x.rank), along_axis(b, shift, 1, x.rank))


@reads("Normalize", param="norm_param")
def normalize(
    b: Builder, x: Value, *, ctx: NodeContext, across_spatial: bool, channel_shared: bool, eps: float
) -> Value:
    (factor,) = ctx.blobs([1 if channel_shared else channel_count(x)])
    energy = b.reduce_sum(b.square(x), axes=range(1, x.rank if across_spatial else 2))
    return b.mul(b.mul(x, b.rsqrt(b.add(energy, eps))), along_axis(b, factor, 1, x.rank))


@reads("LRN", param="lrn_param")
def lrn(b: Builder, x: Value, *, local_size: int, alpha: float, beta: float, k: float, norm_region: str) -> Value:
    require(
        local_size % 2 == 1 and x.rank == 4, f"it needs an odd local_size and rank 4, not {local_size} and {x.rank}"
    )
    half = local_size // 2
    if norm_region == "ACROSS_CHANNELS":
        return local_response_norm(b, x, half, half, alpha / local_size, beta, k)
    if k != 1:
        raise UnsupportedError("within a channel, Caffe's own engines disagree on k unless it is 1")
    return spatial_response_norm(b, x, local_size, alpha, beta, bias=1)


@reads("MVN", param="mvn_param")
def mvn(b: Builder, x: Value, *, normalize_variance: bool, across_channels: bool, eps: float) -> Value:
    axes = range(1 if across_channels else 2, x.rank)
    centered = b.sub(x, b.reduce_mean(x, axes=axes))
    if not normalize_variance:
        return centered
    return b.div(centered, b.add(b.sqrt(b.reduce_mean(b.square(centered), axes=axes)), eps))
