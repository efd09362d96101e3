"""Convolutions on channels-last tensors, and the window options that pools share with them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import fused_activation, is_float
from nnferry.ir import Dim, Node, Value, constant, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops.windows import SAME_UPPER, explicit_pads, static, window_span

KERNELS: Kernels[Emitter] = Kernels()


def spatial_sizes(node: Node, value: Value) -> Sequence[Dim]:
    return value.shape[1:-1] if CHANNELS_LAST in node.attrs else value.shape[2:]


def kernel_sizes(node: Node) -> tuple[int, ...]:
    return static(node.attrs.get("kernel") or node.input(1).shape[2:])


def window_pads(node: Node) -> list[Dim]:
    """The padding that the node's attributes ask for: starts, then ends."""
    sizes = spatial_sizes(node, node.input(0))
    attrs = node.attrs
    return explicit_pads(sizes, kernel_sizes(node), attrs["strides"], attrs["dilations"], attrs["pads"])


def padding_mode(node: Node) -> str | None:
    """SAME or VALID, if one of them puts every window where the node has it."""
    attrs = node.attrs
    kernel = kernel_sizes(node)
    strides = attrs["strides"]
    dilations = attrs["dilations"]
    rank = len(kernel)
    sizes, counts = (list(spatial_sizes(node, value)) for value in (node.input(0), node.output))
    if node.op == "conv_transpose":  # it is placed as the convolution that goes the other way
        sizes, counts = counts, sizes
    starts = window_pads(node)[:rank]
    spans = list(map(window_span, kernel, dilations))
    whole_windows = [(size - span) // stride + 1 for size, span, stride in zip(sizes, spans, strides, strict=True)]
    is_unpadded = not attrs.get("ceil_mode") and attrs["pads"] == (0,) * (2 * rank)
    if is_unpadded or (starts == [0] * rank and counts == whole_windows):
        return "VALID"
    if attrs.get("count_pads"):
        return None
    if node.op == "conv" and is_depthwise(node) and any(map(operator.lt, spans, strides)):
        return None  # up to 2.21, XNNPACK misplaces such windows
    same_starts = explicit_pads(sizes, kernel, strides, dilations, SAME_UPPER)[:rank]
    is_same = starts == same_starts and counts == list(map(dims.ceil_div, sizes, strides))
    return "SAME" if is_same or attrs["pads"] == SAME_UPPER else None


def fits_window_kernel(node: Node) -> bool:
    return bool(is_float(node) and CHANNELS_LAST in node.attrs and node.output.rank == 4 and padding_mode(node))


def window_options(node: Node, dilated: bool = False) -> dict[str, Any]:
    options: dict[str, Any] = {"padding": padding_mode(node), **fused_activation(node)}
    for axis, stride, dilation in zip("hw", node.attrs["strides"], node.attrs["dilations"], strict=True):
        options[f"stride_{axis}"] = stride
        if dilated:
            options[f"dilation_{axis}_factor"] = dilation
    return options


def _bias(node: Node) -> Value:
    """The kernels need one."""
    output_axis = 1 if node.op == "conv_transpose" else 0
    channels = node.input(1).type.static_shape[output_axis]
    return node.optional_input(2) or constant(np.zeros(channels, np.float32))


def is_depthwise(node: Node) -> bool:
    return bool(node.attrs["groups"] > 1 and node.input(1).shape[1] == 1)


@KERNELS.emits("conv", when=lambda node: fits_window_kernel(node) and is_depthwise(node))
def depthwise_conv(out: Emitter, node: Node) -> None:
    x, weight = node.operands[:2]
    operands = [x, out.transposed(weight, (1, 2, 3, 0)), _bias(node)]
    multiplier = weight.shape[0] // node.attrs["groups"]
    options = window_options(node, dilated=True)
    out.op("DEPTHWISE_CONV_2D", operands, node.outputs, depth_multiplier=multiplier, **options)


@KERNELS.emits("conv", when=fits_window_kernel)
def conv(out: Emitter, node: Node) -> None:
    x, weight = node.operands[:2]
    operands = [x, out.transposed(weight, (0, 2, 3, 1)), _bias(node)]
    out.op("CONV_2D", operands, node.outputs, **window_options(node, dilated=True))


def is_undilated(node: Node) -> bool:
    return set(node.attrs["dilations"]) == {1}


def is_plain_conv_transpose(node: Node) -> bool:
    return bool(node.attrs["groups"] == 1 and is_undilated(node) and node.output.type.is_static)


@KERNELS.emits("conv_transpose", when=lambda node: fits_window_kernel(node) and is_plain_conv_transpose(node))
def conv_transpose(out: Emitter, node: Node) -> None:
    x, weight = node.operands[:2]
    operands = [ints(node.output.shape), out.transposed(weight, (1, 2, 3, 0)), x, _bias(node)]
    out.op("TRANSPOSE_CONV", operands, node.outputs, **window_options(node))
