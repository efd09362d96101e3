"""Fit convolutions and pools to onert. These come before the layout pass, which cancels their transposes."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.legalize import expand
from nnferry.formats.tflite.writer.ops.convolution import is_depthwise, padding_mode
from nnferry.formats.tflite.writer.rules import windows as lite
from nnferry.ir import Builder, Node, Value
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import convolution_steps, pool_steps
from nnferry.ops.convolution_steps import Conv
from nnferry.ops.pool_steps import Pool
from nnferry.passes.rewrite import Rules

_OWN = Rules()


@_OWN.on("conv_transpose")
def convert_conv_transpose_to_conv(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    conv = Conv.of(node)
    return convolution_steps.as_2d(b, conv) or convolution_steps.transposed_as_conv(b, conv)


@_OWN.on("conv")
def split_conv_groups(b: Builder, node: Node) -> Value | None:
    """CONV_2D gives garbage for groups."""
    if CHANNELS_LAST in node.attrs or is_depthwise(node):
        return None
    conv = Conv.of(node)
    return None if padding_mode(node) is None else convolution_steps.without_groups(b, conv)


@_OWN.on("conv", "max_pool", "average_pool")
def detach_same_padding(b: Builder, node: Node) -> Value | None:
    """Pools and depthwise convolutions work out SAME padding once, but with a stride it depends on the sizes."""
    x = node.input(0)
    if CHANNELS_LAST in node.attrs or padding_mode(node) != "SAME":
        return None
    axes = zip(node.attrs["strides"], x.shape[2:], strict=True)
    if all(stride == 1 or isinstance(size, int) for stride, size in axes):
        return None
    if node.op != "conv":
        return pool_steps.without_pads(b, x, Pool.of(node))
    return convolution_steps.without_pads(b, Conv.of(node)) if is_depthwise(node) else None


@_OWN.on("depth_to_space", "space_to_depth")
def expand_block_swap(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    return expand(b, node)


RULES = Rules(_OWN, lite.BEFORE_LAYOUT)
