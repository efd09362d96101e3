"""Convolutions and pools."""

from __future__ import annotations

from typing import Any

from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.target import SINGLE, TARGET, kernel, types
from nnferry.ir import Builder, Node, Value
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import pad_or_crop
from nnferry.ops.windows import explicit_pads, window_span
from nnferry.passes.rewrite import reapply


def _kernel_sizes(node: Node) -> tuple[int, ...]:
    sizes: tuple[int, ...] = node.attrs.get("kernel") or node.input(1).shape[2:]
    return sizes


def _pads(node: Node) -> list[Any]:
    attrs, sizes = node.attrs, node.input(0).shape[2:]
    return explicit_pads(sizes, _kernel_sizes(node), attrs["strides"], attrs["dilations"], attrs["pads"])


def _padding(node: Node) -> dict[str, Any] | None:
    """The attributes for the padding. The runtime's SAME is wrong with dilation or gaps between windows."""
    if all(isinstance(pad, int) for pad in _pads(node)):
        return {"pads": _pads(node)}
    gapless = all(size >= stride for size, stride in zip(_kernel_sizes(node), node.attrs["strides"], strict=True))
    return {"auto_pad": node.attrs["pads"].upper()} if gapless and max(node.attrs["dilations"]) == 1 else None


def _geometry(node: Node) -> dict[str, Any]:
    dilations = node.attrs["dilations"] if max(node.attrs["dilations"]) > 1 else None
    return {"kernel_shape": _kernel_sizes(node), "strides": node.attrs["strides"], "dilations": dilations}


@kernel("conv", SINGLE, when=lambda node: _padding(node) is not None)
def conv(out: Emitter, node: Node) -> None:
    out.result(node, "Conv", *node.inputs, group=node.attrs["groups"], **_geometry(node), **_padding(node) or {})


@TARGET.rewrites("conv")
def pad_before_conv(b: Builder, node: Node) -> list[Value] | None:
    if _padding(node) is not None:
        return None
    x, pads = node.input(0), _pads(node)
    padded = b.pad(x, [0, 0, *pads[: x.rank - 2], 0, 0, *pads[x.rank - 2 :]])
    return reapply(b, node, padded, *node.inputs[1:], pads=[0] * len(pads))


def _extends_as_output_padding(node: Node) -> bool:
    pads, strides = node.attrs["pads"], node.attrs["strides"]
    ends = zip(pads[len(strides) :], strides, strict=True)
    return min(pads[: len(strides)]) >= 0 and all(-pad < stride for pad, stride in ends)


@kernel("conv_transpose", SINGLE, when=_extends_as_output_padding)
def conv_transpose(out: Emitter, node: Node) -> None:
    pads = node.attrs["pads"]
    extra = [max(-pad, 0) for pad in pads[len(pads) // 2 :]]
    padding = {"pads": [max(pad, 0) for pad in pads], "output_padding": extra if any(extra) else None}
    out.result(node, "ConvTranspose", *node.inputs, group=node.attrs["groups"], **_geometry(node), **padding)


@TARGET.rewrites("conv_transpose")
def extend_afterwards(b: Builder, node: Node) -> Value | None:
    if _extends_as_output_padding(node):
        return None
    (x, weight, bias), growth = node.inputs, [-pad for pad in node.attrs["pads"]]
    (full,) = reapply(b, node, x, weight, pads=[0] * len(growth))
    result = pad_or_crop(b, full, [0, 0, *growth[: x.rank - 2], 0, 0, *growth[x.rank - 2 :]])
    return result if bias is None else b.add(result, along_axis(b, bias, 1, x.rank))


@kernel("deform_conv", types("f4 f8"), when=lambda node: node.output.rank == 4)
def deform_conv(out: Emitter, node: Node) -> None:
    groups = {"group": node.attrs["groups"], "offset_group": node.attrs["offset_groups"]}
    out.result(node, "DeformConv", *node.inputs, pads=node.attrs["pads"], **groups, **_geometry(node))


def _pool_padding(node: Node) -> dict[str, Any] | None:
    """ceil_mode is written as more padding, since this opset and the runtime disagree about its last window."""
    attrs, sizes, padding = node.attrs, _kernel_sizes(node), _padding(node)
    if padding is None or len(sizes) > 3:
        return None
    counts_pads = attrs.get("count_pads") and any(pad != 0 for pad in _pads(node))
    padding |= {"count_include_pad": 1} if counts_pads else {}
    if "pads" not in padding:
        return padding
    if attrs["ceil_mode"] and not isinstance(attrs["pads"], str):
        extended = _ceiling_pads(node)
        if counts_pads and extended != padding["pads"]:
            return None
        padding["pads"] = extended
    return padding if all(pad < size for pad, size in zip(padding["pads"], sizes * 2, strict=True)) else None


def _ceiling_pads(node: Node) -> list[int]:
    """The pads with which rounding down gives the windows of ceil_mode."""
    attrs, pads = node.attrs, list(node.attrs["pads"])
    for axis, (size, count) in enumerate(zip(node.input(0).shape[2:], node.output.shape[2:], strict=True)):
        span, stride = window_span(attrs["kernel"][axis], attrs["dilations"][axis]), attrs["strides"][axis]
        end = len(pads) // 2 + axis
        most = min(pads[end] + stride - 1, span - 1)
        needed = (count - 1) * stride + span - size - pads[axis]
        pads[end] = max(needed, min(pads[end], most)) if isinstance(needed, int) else most
    return pads


@kernel("max_pool", types("f2 f4 f8 i1 u1"), when=_pool_padding)
@kernel("average_pool", SINGLE, when=_pool_padding)
def pool(out: Emitter, node: Node) -> None:
    op_type = "MaxPool" if node.op == "max_pool" else "AveragePool"
    out.result(node, op_type, *node.inputs, **_geometry(node), **_pool_padding(node) or {})
