"""Matrix products."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, fused_activation
from nnferry.ir import Node
from nnferry.ops.quantization import is_stored

KERNELS: Kernels[Emitter] = Kernels()


def has_constant_weights(node: Node) -> bool:
    """XNNPACK takes no others in FULLY_CONNECTED, but it does in BATCH_MATMUL."""
    return all(value is None or is_stored(value) for value in node.inputs[1:])


@KERNELS.emits("linear", when=has_constant_weights)
def linear(out: Emitter, node: Node) -> None:
    out.op("FULLY_CONNECTED", node.inputs, node.outputs, keep_num_dims=node.output.rank != 2, **fused_activation(node))


@KERNELS.emits("matmul", types=FLOATS)
def matmul(out: Emitter, node: Node) -> None:
    out.op("BATCH_MATMUL", node.inputs, node.outputs, adj_x=node.attrs["transpose_x"], adj_y=node.attrs["transpose_y"])
