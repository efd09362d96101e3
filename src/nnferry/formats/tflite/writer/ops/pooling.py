"""Pools, on channels-last tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops.convolution import fits_window_kernel, is_undilated, window_options
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("max_pool", "average_pool", when=lambda node: fits_window_kernel(node) and is_undilated(node))
def pool(out: Emitter, node: Node) -> None:
    height, width = node.attrs["kernel"]
    code = f"{node.op.upper()}_2D"
    out.op(code, node.inputs, node.outputs, filter_height=height, filter_width=width, **window_options(node))
