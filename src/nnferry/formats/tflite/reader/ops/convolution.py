"""Convolutions. The IR is channels-first, so each is wrapped in transposes that a later pass cancels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nnferry.formats.tflite.reader.operands import static_shape
from nnferry.formats.tflite.reader.quantization import real_bias
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.frontend.operands import check_rank
from nnferry.ir import INT64, Builder, Dim, Value, require
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import pad_or_crop
from nnferry.ops.windows import SAME_UPPER, Pads, check_window, window_span

if TYPE_CHECKING:
    from nnferry.ir.op_methods import ConvAttributes


def channels_first(b: Builder, x: Value, rank: int = 4) -> Value:
    check_rank(x, rank)
    return move_axis(b, x, -1, 1)


def channels_last(b: Builder, x: Value) -> Value:
    return move_axis(b, x, 1, -1)


def pads_of(padding: str, count: int = 2) -> Pads:
    return SAME_UPPER if padding == "SAME" else (0,) * 2 * count


def _channel_count(x: Value, ctx: NodeContext, default: int) -> int:
    """If the count is known only at run time, take it from the declared shape: the weights allow no other."""
    if isinstance(x.shape[1], int):
        return x.shape[1]
    declared = ctx.input(0).declared_shape()
    return declared[3] if len(declared) == 4 and isinstance(declared[3], int) else default


@reads("CONV_2D", numbers="weights")
def conv_2d(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    ctx: NodeContext,
) -> Value:
    """The weights are [out, height, width, in / groups]."""
    bias = real_bias(b, bias, x, weight)
    x = channels_first(b, x)
    depth = static_shape(weight, 4)[3]
    groups = max(_channel_count(x, ctx, depth) // depth, 1)
    window: ConvAttributes = {
        "strides": (stride_h, stride_w),
        "dilations": (dilation_h_factor, dilation_w_factor),
        "pads": pads_of(padding),
        "groups": groups,
    }
    return channels_last(b, b.conv(x, channels_first(b, weight), bias, **window))


@reads("DEPTHWISE_CONV_2D", numbers="weights")
def depthwise_conv_2d(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    depth_multiplier: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    ctx: NodeContext,
) -> Value:
    """The weights are [1, height, width, out]. The runtime takes the multiplier from the shapes, not the option."""
    bias = real_bias(b, bias, x, weight)
    x = channels_first(b, x)
    one, _, _, count = static_shape(weight, 4)
    require(one == 1, f"depthwise weights cannot be {weight.type}")
    groups = _channel_count(x, ctx, count // max(depth_multiplier, 1))
    window: ConvAttributes = {
        "strides": (stride_h, stride_w),
        "dilations": (dilation_h_factor, dilation_w_factor),
        "pads": pads_of(padding),
        "groups": groups,
    }
    weight = b.transpose(weight, perm=(3, 0, 1, 2))
    return channels_last(b, b.conv(x, weight, bias, **window))


@reads("CONV_3D")
def conv_3d(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    """The weights are [depth, height, width, in, out]."""
    static_shape(weight, 5)
    y = b.conv(
        channels_first(b, x, 5),
        b.transpose(weight, perm=(4, 3, 0, 1, 2)),
        real_bias(b, bias, x, weight),
        strides=(stride_d, stride_h, stride_w),
        dilations=(dilation_d_factor, dilation_h_factor, dilation_w_factor),
        pads=pads_of(padding, 3),
    )
    return channels_last(b, y)


def transposed_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    sizes: Sequence[Dim | Value],
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """The weights are [in, out, *kernel]. What is cut is what a convolution of a tensor of these sizes would pad."""
    x = channels_first(b, x, weight.rank)
    kernel = weight.type.static_shape[2:]
    check_window(len(kernel), kernel, strides, dilations, SAME_UPPER)
    starts = []
    ends = []
    for given, size, taps, stride, dilation in zip(x.shape[2:], sizes, kernel, strides, dilations, strict=True):
        span = window_span(taps, dilation)
        wanted = b.cast(b.value(size), dtype=INT64)
        excess = b.sub(span - 1, b.mod(b.sub(wanted, 1), stride))
        starts.append(b.floor_div(b.maximum(excess, 0), 2) if padding == "SAME" else b.value(0))
        ends.append(b.sub(b.sub(b.value((given - 1) * stride + span), wanted), starts[-1]))
    window: dict[str, Any] = {"strides": strides, "dilations": dilations}
    if (cuts := b.value([*starts, *ends])).is_constant:
        return channels_last(b, b.conv_transpose(x, weight, bias, **window, pads=cuts.elements()))
    whole = b.conv_transpose(x, weight, **window, pads=[0] * 2 * len(kernel))
    y = channels_last(b, pad_or_crop(b, whole, b.neg(b.value([0, 0, *starts, 0, 0, *ends]))))
    return y if bias is None else b.add(y, bias)


@reads("TRANSPOSE_CONV", numbers="weights")
def transpose_conv(
    b: Builder, shape: Value, weight: Value, x: Value, bias: Value | None, *, padding: str, stride_h: int, stride_w: int
) -> Value:
    """The weights are [out, height, width, in]."""
    static_shape(weight, 4)
    bias = real_bias(b, bias, x, weight)
    sizes = entries(b, shape, "the result's shape", 4)[1:-1]
    weight = b.transpose(weight, perm=(3, 0, 1, 2))
    return transposed_conv(b, x, weight, bias, sizes, padding, (stride_h, stride_w), (1, 1))


@reads("CONV_3D_TRANSPOSE", options="Conv3D")
def conv_3d_transpose(
    b: Builder,
    shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    """The weights are [depth, height, width, out, in]."""
    static_shape(weight, 5)
    bias = real_bias(b, bias, x, weight)
    sizes = entries(b, shape, "the result's shape", 5)[1:-1]
    strides = (stride_d, stride_h, stride_w)
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    return transposed_conv(b, x, b.transpose(weight, perm=(4, 3, 0, 1, 2)), bias, sizes, padding, strides, dilations)
