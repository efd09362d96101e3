"""Convolutions, and the patch extraction that goes with them."""

from __future__ import annotations

from typing import Any

from nnferry.formats.torch.reader.ops.matrices import prepacked
from nnferry.formats.torch.reader.overloads import Ints, Sizes
from nnferry.formats.torch.reader.table import as_dims, aten, batched, like_batch, per_axis
from nnferry.formats.torch.reader.values import Instance
from nnferry.frontend.composites.patches import extract_patches, fold_patches
from nnferry.frontend.operands import require_at
from nnferry.ir import Builder, OpName, Value, dims, require
from nnferry.ops.movement import reshape_to


@aten("convolution", "_convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = True,
    allow_tf32: bool = True,
) -> Value:
    count = weight.rank - 2
    require_at(b, count > 0, f"weights {weight.type} have no kernel")
    window = {"strides": per_axis(stride, count), "dilations": per_axis(dilation, count), "groups": groups}
    if isinstance(padding, str):
        require(padding in ("same", "valid"), f"unknown padding {padding!r}")
        spans = zip(weight.shape[2:], per_axis(dilation, count), strict=True)
        totals = [(size - 1) * step if padding == "same" else 0 for size, step in spans]
        starts = [total // 2 for total in totals]
        ends = [total - total // 2 for total in totals]
    else:
        starts = per_axis(padding, count)
        ends = starts
    if transposed:
        ends = [end - extra for end, extra in zip(ends, per_axis(output_padding, count), strict=True)]
    op: OpName = "conv_transpose" if transposed else "conv"
    (y,) = b.apply(op, batched(b, x, count), weight, bias, pads=starts + ends, **window)
    return like_batch(b, y, x, count)


@aten("conv1d", "conv2d", "conv3d", "_convolution_mode")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Value:
    return convolution(b, x, weight, bias, stride, padding, dilation, False, [0], groups)


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Value:
    return convolution(b, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@aten("torchvision::deform_conv2d")
def deform_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Value:
    return b.deform_conv(
        x,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        strides=(stride_h, stride_w),
        dilations=(dilation_h, dilation_w),
        pads=(pad_h, pad_w) * 2,
        groups=groups,
        offset_groups=offset_groups,
    )


def _window(kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> dict[str, Any]:
    kernel, dilations, pads, strides = (tuple(per_axis(each, 2)) for each in (kernel_size, dilation, padding, stride))
    return {"kernel": kernel, "strides": strides, "dilations": dilations, "pads": pads * 2}


@aten("im2col")
def im2col(b: Builder, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Value:
    patches = extract_patches(b, batched(b, x, 2), **_window(kernel_size, dilation, padding, stride))
    return like_batch(b, reshape_to(b, patches, [*patches.shape[:2], dims.product(patches.shape[2:])]), x, 2)


@aten("col2im")
def col2im(
    b: Builder, x: Value, output_size: Sizes, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    sizes = as_dims(b, per_axis(output_size, 2))
    image = fold_patches(b, batched(b, x, 1), sizes, **_window(kernel_size, dilation, padding, stride))
    return like_batch(b, image, x, 1)


def _packed_conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    """The packed state has the dilation before the groups."""
    return conv_transpose(b, x, weight, bias, stride, padding, output_padding, groups, dilation)


@aten("prepacked::conv2d_clamp_prepack")
def prepack_conv(
    b: Builder,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    low: float | None = None,
    high: float | None = None,
) -> Instance:
    return Instance("Conv2dOpContext", state=(weight, bias, stride, padding, dilation, groups, low, high))


@aten("prepacked::conv2d_transpose_clamp_prepack")
def prepack_conv_transpose(
    b: Builder,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
    low: float | None = None,
    high: float | None = None,
) -> Instance:
    state = (weight, bias, stride, padding, output_padding, dilation, groups, low, high)
    return Instance("TransposeConv2dOpContext", state=state)


prepacked("conv2d", conv, list, list, list, int)
prepacked("conv2d_transpose", _packed_conv_transpose, list, list, list, list, int)
