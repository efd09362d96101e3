"""Matrix products."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import COMMON, FLOATS, direct, dtypes
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("matmul", types=COMMON | dtypes("u4 u8"), when=lambda node: not any(node.attrs.values()))(
    direct("MatMul")
)
KERNELS.emits("matmul", types=FLOATS, when=lambda node: node.output.rank == 2)(
    direct("Gemm", transA="transpose_x", transB="transpose_y")
)


@KERNELS.emits("linear", types=FLOATS, when=lambda node: node.output.rank == 2)
def linear(out: Emitter, node: Node) -> None:
    out.result(node, "Gemm", *node.inputs, transB=1)
