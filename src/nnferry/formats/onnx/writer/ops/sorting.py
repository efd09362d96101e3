"""Selection by order."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import COMMON
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("top_k", types=COMMON)
def top_k(out: Emitter, node: Node) -> None:
    x, k = node.operands
    count = [int(k.scalar())] if k.is_constant else out.step("Unsqueeze", out.cast(k), [0])
    out.result(node, "TopK", x, count, axis=node.attrs["axis"], largest=node.attrs["largest"])
