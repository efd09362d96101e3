"""Reading elements by index."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import WORDS
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("gather", types=WORDS)
def gather(out: Emitter, node: Node) -> None:
    out.op("GATHER", [node.input(0), out.int32(node.input(1))], node.outputs, axis=node.attrs["axis"])
