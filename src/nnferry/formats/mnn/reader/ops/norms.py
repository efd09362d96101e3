"""Normalisation."""

from __future__ import annotations

from nnferry.formats.mnn.reader.model import PACKED
from nnferry.formats.mnn.reader.operands import Ints, per_channel
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import local_response_norm, spatial_response_norm
from nnferry.ir import FLOAT32, Array, Builder, Value, constant, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to
from nnferry.ops.norms import group_norm, scale_and_shift

_ACROSS_CHANNELS = 0
_WITHIN_CHANNEL = 1


@reads("BatchNorm", "InstanceNorm", table="BatchNorm", ignores="channels Adata Bdata", on_images=True)
def normalize_by_statistics(
    b: Builder,
    x: Value,
    mean: Value | None,
    variance: Value | None,
    *,
    slope_data: Array,
    mean_data: Array | None,
    var_data: Array | None,
    bias_data: Array,
    epsilon: float,
    ctx: NodeContext,
) -> Value:
    slope = per_channel(b, slope_data, x, "scales")
    shift = per_channel(b, bias_data, x, "biases")
    if mean is None or variance is None:
        if ctx.node.kind == "InstanceNorm":
            return b.layer_norm(x, slope, shift, axes=range(2, x.rank), epsilon=epsilon)
        mean = per_channel(b, mean_data, x, "means")
        variance = per_channel(b, var_data, x, "variances")
    require(variance.is_float, f"it takes floats, not {variance.type}")
    mean, variance = (b.reshape(part, [-1, x.shape[1], *[1] * (x.rank - 2)]) for part in (mean, variance))
    factor = b.mul(slope, b.rsqrt(b.add(variance, epsilon)))
    return scale_and_shift(b, x, factor, b.sub(shift, b.mul(mean, factor)))


@reads("LayerNorm")
def layer_norm(
    b: Builder,
    x: Value,
    *,
    axis: Ints,
    epsilon: float,
    gamma: Array | None,
    beta: Array | None,
    group: int,
    external: Ints,
    use_rms_norm: bool,
    ctx: NodeContext,
) -> Value:
    if gamma is None and external:
        gamma, beta = ctx.model.external(external, FLOAT32, FLOAT32)
    # The runtime ignores either one without the other.
    affine = [] if gamma is None or beta is None or not gamma.size else [constant(gamma), constant(beta)]
    data, axes = _normalized_axes(b, x, axis, group, ctx)
    require(axes and all(0 <= position < data.rank for position in axes), f"it has no axes of {x.type} to normalise")
    sizes = [size if position in axes else 1 for position, size in enumerate(data.shape)][min(axes) :]
    if affine and group > 1 and affine[0].size != sizes[0]:
        sizes = [group, *sizes]
    affine = [reshape_to(b, part, sizes) for part in affine]
    if not use_rms_norm:
        return reshape_to(b, b.layer_norm(data, *affine, axes=axes, epsilon=epsilon), x.shape)
    result = b.rms_norm(data, *affine[:1], axes=axes, epsilon=epsilon)
    return reshape_to(b, b.add(result, affine[1]) if affine and affine[1].array().any() else result, x.shape)


def _normalized_axes(b: Builder, x: Value, listed: Ints, group: int, ctx: NodeContext) -> tuple[Value, list[int]]:
    """The data, reshaped if it is in groups, and the axes of it that the runtime normalises."""
    if ctx.layout() == PACKED and ctx.node.table.defaultDimentionFormat == PACKED:
        return x, [1]
    if group > 1:
        require(x.rank > 0, f"{x.type} has no groups")
        return reshape_to(b, x, [x.shape[0], group, dims.product(x.shape[1:]) // group]), [2]
    axes = [normalize_axis(position, x.rank) for position in listed]
    if axes and axes[-1] == x.rank - 1:  # then only their number counts
        axes = list(range(x.rank - len(axes), x.rank))
    return x, axes


@reads("GroupNorm", ignores="axis", on_images=True)
def grouped_norm(b: Builder, x: Value, *, epsilon: float, gamma: Array, beta: Array, group: int, b_swish: int) -> Value:
    result = group_norm(b, x, constant(gamma), constant(beta), group, epsilon)
    return b.silu(result) if b_swish else result


@reads("Normalize", ignores="channelShared", on_images=True)
def normalize(b: Builder, x: Value, *, across_spatial: int, eps: float, scale: Array) -> Value:
    factors = per_channel(b, scale, x, "scales")
    require(x.is_float, f"it takes floats, not {x.type}")
    squares = b.reduce_sum(b.square(x), axes=range(1, x.rank) if across_spatial else [1])
    return b.mul(b.mul(x, b.rsqrt(b.add(squares, eps))), factors)


@reads("LRN", on_images=True)
def lrn(b: Builder, x: Value, *, region_type: int, local_size: int, alpha: float, beta: float, bias: float) -> Value:
    require(region_type in (_ACROSS_CHANNELS, _WITHIN_CHANNEL), f"the region {region_type} does not exist")
    require(0 < local_size < 2**12 and x.is_float and x.rank > 2, f"a window of {local_size} does not fit {x.type}")
    if region_type == _WITHIN_CHANNEL:
        return spatial_response_norm(b, x, local_size, alpha, beta, bias)
    before = local_size // 2
    return local_response_norm(b, x, before, local_size - 1 - before, alpha / local_size, beta, bias)
