"""Selection by order."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import on_last_axis
from nnferry.ir import INT32, Node, Value

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("top_k", when=lambda node: on_last_axis(node) and node.attrs["largest"])
def top_k(out: Emitter, node: Node) -> None:
    values, positions = node.outputs
    narrow = Value(positions.type.with_dtype(INT32))
    out.op("TOPK_V2", [node.input(0), out.int32(node.input(1))], [values, narrow])
    out.widen(narrow, positions)
