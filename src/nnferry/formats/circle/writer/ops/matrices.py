"""Matrix products."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.circle.writer.ops.movement import copy
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, fused_activation
from nnferry.ir import Node, Value

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("linear", when=lambda node: node.output.rank == 2)
def linear(out: Emitter, node: Node) -> None:
    out.op("FULLY_CONNECTED", node.inputs, node.outputs, keep_num_dims=False, **fused_activation(node))


@KERNELS.emits("matmul", types=FLOATS)
def matmul(out: Emitter, node: Node) -> None:
    """BATCH_MATMUL refuses constants, but takes a copy of one."""
    operands = [copy(out, x, Value(x.type)) if x.is_constant else x for x in node.operands]
    adjoints = {"adjoint_lhs": node.attrs["transpose_x"], "adjoint_rhs": node.attrs["transpose_y"]}
    out.op("BATCH_MATMUL", operands, node.outputs, **adjoints)
