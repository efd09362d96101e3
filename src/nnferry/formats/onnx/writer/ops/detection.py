"""Box suppression."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import dtypes
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("nms", types=dtypes("f4"))
def nms(out: Emitter, node: Node) -> None:
    boxes, scores, limit, *thresholds = node.operands
    out.result(node, "NonMaxSuppression", boxes, scores, out.cast(limit), *thresholds)
