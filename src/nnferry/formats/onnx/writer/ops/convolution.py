"""Convolutions."""

from __future__ import annotations

from typing import Any

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import SINGLE, dtypes
from nnferry.ir import Builder, Node, Value
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import pad_or_crop
from nnferry.ops.windows import explicit_pads, static
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def kernel_sizes(node: Node) -> tuple[int, ...]:
    return static(node.attrs.get("kernel") or node.input(1).shape[2:])


def window_pads(node: Node) -> list[Any]:
    attrs = node.attrs
    sizes = node.input(0).shape[2:]
    return explicit_pads(sizes, kernel_sizes(node), attrs["strides"], attrs["dilations"], attrs["pads"])


def padding_attributes(node: Node) -> dict[str, Any] | None:
    """The attributes for the padding. The runtime's SAME is wrong with dilation or gaps between windows."""
    if all(isinstance(pad, int) for pad in window_pads(node)):
        return {"pads": window_pads(node)}
    gapless = all(size >= stride for size, stride in zip(kernel_sizes(node), node.attrs["strides"], strict=True))
    return {"auto_pad": node.attrs["pads"].upper()} if gapless and max(node.attrs["dilations"]) == 1 else None


def window_attributes(node: Node) -> dict[str, Any]:
    dilations = node.attrs["dilations"] if max(node.attrs["dilations"]) > 1 else None
    return {"kernel_shape": kernel_sizes(node), "strides": node.attrs["strides"], "dilations": dilations}


@KERNELS.emits("conv", types=SINGLE, when=lambda node: padding_attributes(node) is not None)
def conv(out: Emitter, node: Node) -> None:
    out.result(
        node,
        "Conv",
        *node.inputs,
        group=node.attrs["groups"],
        **window_attributes(node),
        **padding_attributes(node) or {},
    )


@RULES.on("conv")
def pad_before_conv(b: Builder, node: Node) -> list[Value] | None:
    if padding_attributes(node) is not None:
        return None
    x = node.input(0)
    pads = window_pads(node)
    padded = b.pad(x, [0, 0, *pads[: x.rank - 2], 0, 0, *pads[x.rank - 2 :]])
    return reapply(b, node, padded, *node.inputs[1:], pads=[0] * len(pads))


def _extends_as_output_padding(node: Node) -> bool:
    pads = node.attrs["pads"]
    strides = node.attrs["strides"]
    ends = zip(pads[len(strides) :], strides, strict=True)
    return min(pads[: len(strides)]) >= 0 and all(-pad < stride for pad, stride in ends)


@KERNELS.emits("conv_transpose", types=SINGLE, when=_extends_as_output_padding)
def conv_transpose(out: Emitter, node: Node) -> None:
    pads = node.attrs["pads"]
    extra = [max(-pad, 0) for pad in pads[len(pads) // 2 :]]
    padding = {"pads": [max(pad, 0) for pad in pads], "output_padding": extra if any(extra) else None}
    out.result(node, "ConvTranspose", *node.inputs, group=node.attrs["groups"], **window_attributes(node), **padding)


@RULES.on("conv_transpose")
def extend_after_conv_transpose(b: Builder, node: Node) -> Value | None:
    if _extends_as_output_padding(node):
        return None
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    growth = [-pad for pad in node.attrs["pads"]]
    (full,) = reapply(b, node, x, weight, pads=[0] * len(growth))
    result = pad_or_crop(b, full, [0, 0, *growth[: x.rank - 2], 0, 0, *growth[x.rank - 2 :]])
    return result if bias is None else b.add(result, along_axis(b, bias, 1, x.rank))


@KERNELS.emits("deform_conv", types=dtypes("f4 f8"), when=lambda node: node.output.rank == 4)
def deform_conv(out: Emitter, node: Node) -> None:
    groups = {"group": node.attrs["groups"], "offset_group": node.attrs["offset_groups"]}
    out.result(node, "DeformConv", *node.inputs, pads=node.attrs["pads"], **groups, **window_attributes(node))
