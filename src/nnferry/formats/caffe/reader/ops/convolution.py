"""Convolutions. The one matrix product, InnerProduct, is here too."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import Builder, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to

_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")


def per_axis(
    what: str, values: Sequence[int], height: int | None, width: int | None, count: int, default: int | None
) -> list[int]:
    """A setting given once, once for each axis, or as a height and a width."""
    if height is not None or width is not None:
        require(count == 2 and not values, f"{what}_h and {what}_w are for two axes, and cannot go with {what}")
        return [height or 0, width or 0]
    given = list(values) or ([] if default is None else [default])
    require(len(given) in (1, count), f"it needs its {what} once, or once for each of {count} axes")
    return given * (count // len(given))


@reads("Convolution", "Deconvolution", *_DEPTHWISE, param="convolution_param")
def convolution(
    b: Builder,
    first: Value,
    *others: Value,
    ctx: NodeContext,
    num_output: int,
    bias_term: bool,
    axis: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    dilation: Sequence[int],
    group: int | None = None,
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad_h: int | None = None,
    pad_w: int | None = None,
) -> list[Value]:
    """Several bottoms share the weights."""
    require(first.rank >= 3, f"it cannot convolve {first.type}")
    count = first.rank - 2
    channels = first.shape[1]
    if axis % first.rank != 1 or not isinstance(channels, int):
        raise UnsupportedError("the channels must be axis 1, and of a fixed size")
    default_groups = channels if ctx.layer.type in _DEPTHWISE else 1
    groups = default_groups if group is None else group
    require(
        groups > 0 and channels % groups == 0 and num_output % groups == 0,
        f"{groups} groups do not divide {channels} and {num_output} channels",
    )
    transposed = ctx.layer.type == "Deconvolution"
    sides = (channels, num_output // groups) if transposed else (num_output, channels // groups)
    kernel = per_axis("kernel", kernel_size, kernel_h, kernel_w, count, None)
    weight, bias = ctx.blobs([*sides, *kernel], [num_output] if bias_term else None)
    attrs = {
        "strides": per_axis("stride", stride, stride_h, stride_w, count, 1),
        "dilations": per_axis("dilation", dilation, None, None, count, 1),
        "pads": per_axis("pad", pad, pad_h, pad_w, count, 0) * 2,
        "groups": groups,
    }
    return [b.apply("conv_transpose" if transposed else "conv", x, weight, bias, **attrs)[0] for x in (first, *others)]


@reads("InnerProduct", param="inner_product_param")
def inner_product(
    b: Builder, x: Value, *, ctx: NodeContext, num_output: int, bias_term: bool, axis: int, transpose: bool
) -> Value:
    axis = normalize_axis(axis, x.rank)
    features = dims.product(x.shape[axis:])
    shape = (features, num_output) if transpose else (num_output, features)
    weight, bias = ctx.blobs(shape, [num_output] if bias_term else None)
    weight = b.transpose(weight, perm=(1, 0)) if transpose else weight
    return b.linear(reshape_to(b, x, [*x.shape[:axis], features]), weight, bias)
