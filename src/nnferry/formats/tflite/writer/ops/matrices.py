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
    """Before 2.20, adj_x is wrong where the batches broadcast."""
    x, y = node.operands
    adj_x = node.attrs["transpose_x"]
    if adj_x and x.shape[:-2] != y.shape[:-2]:
        x, adj_x = out.transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]), False
    out.op("BATCH_MATMUL", [x, y], node.outputs, adj_x=adj_x, adj_y=node.attrs["transpose_y"])
