"""Pools."""

from __future__ import annotations

from typing import Any

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import SINGLE, dtypes
from nnferry.formats.onnx.writer.ops.convolution import kernel_sizes, padding_attributes, window_attributes, window_pads
from nnferry.ir import Node
from nnferry.ops.windows import window_span

KERNELS: Kernels[Emitter] = Kernels()


def _pool_padding(node: Node) -> dict[str, Any] | None:
    """ceil_mode is written as more padding, since this opset and the runtime disagree about its last window."""
    attrs = node.attrs
    sizes = kernel_sizes(node)
    padding = padding_attributes(node)
    if padding is None or len(sizes) > 3:
        return None
    counts_pads = attrs.get("count_pads") and any(pad != 0 for pad in window_pads(node))
    if counts_pads:
        padding["count_include_pad"] = 1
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
    attrs = node.attrs
    pads = list(node.attrs["pads"])
    for axis, (size, count) in enumerate(zip(node.input(0).shape[2:], node.output.shape[2:], strict=True)):
        span = window_span(attrs["kernel"][axis], attrs["dilations"][axis])
        stride = attrs["strides"][axis]
        end = len(pads) // 2 + axis
        most = min(pads[end] + stride - 1, span - 1)
        needed = (count - 1) * stride + span - size - pads[axis]
        pads[end] = max(needed, min(pads[end], most)) if isinstance(needed, int) else most
    return pads


@KERNELS.emits("max_pool", types=dtypes("f2 f4 f8 i1 u1"), when=_pool_padding)
@KERNELS.emits("average_pool", types=SINGLE, when=_pool_padding)
def pool(out: Emitter, node: Node) -> None:
    op_type = "MaxPool" if node.op == "max_pool" else "AveragePool"
    out.result(node, op_type, *node.inputs, **window_attributes(node), **_pool_padding(node) or {})
