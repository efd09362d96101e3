"""Casts."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import ANY
from nnferry.formats.onnx.writer.serialize import element_type
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("cast", types=ANY)
def cast(out: Emitter, node: Node) -> None:
    out.result(node, "Cast", *node.inputs, to=element_type(node.output.dtype))
