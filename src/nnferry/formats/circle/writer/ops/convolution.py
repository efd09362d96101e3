"""Convolutions, pools, resizing, matrix products and reductions.

LOG_SOFTMAX, DEPTH_TO_SPACE and SPACE_TO_DEPTH are left out: onert never resizes their results.
"""

from __future__ import annotations

from nnferry.formats.circle.writer.ops.movement import copy
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import Kernels, fused_activation, is_float, of_type
from nnferry.formats.tflite.writer.ops import convolution, reductions
from nnferry.ir import FLOAT32, INT32, Node, Value
from nnferry.ir.op import CHANNELS_LAST

KERNELS: Kernels = Kernels("layers")


def _fits(node: Node) -> bool:
    return bool(
        is_float(node) and CHANNELS_LAST in node.attrs and node.output.rank == 4 and convolution.padding_mode(node)
    )


KERNELS.emits("conv", when=lambda node: _fits(node) and convolution.is_depthwise(node))(convolution.depthwise_conv)
KERNELS.emits("conv", when=lambda node: _fits(node) and node.attrs["groups"] == 1)(convolution.conv)
KERNELS.emits("max_pool", "average_pool", when=lambda node: _fits(node) and convolution.is_undilated(node))(
    convolution.pool
)
KERNELS.emits("resize", when=lambda node: node.attrs["axes"] == (1, 2) and convolution.bilinear_options(node))(
    convolution.resize_bilinear
)

KERNELS.emits("reduce_sum", "reduce_prod", "reduce_max", when=of_type(FLOAT32, INT32))(reductions.reduce)
KERNELS.emits("reduce_mean", when=is_float)(reductions.reduce)
KERNELS.emits("reduce_any", "reduce_all")(reductions.reduce)
KERNELS.emits("arg_max", "arg_min", when=of_type(FLOAT32, INT32))(reductions.position)
KERNELS.emits("softmax", when=reductions.on_last_axis)(reductions.softmax)


@KERNELS.emits("linear", when=lambda node: node.output.rank == 2)
def linear(out: Emitter, node: Node) -> None:
    out.op("FULLY_CONNECTED", node.inputs, node.outputs, keep_num_dims=False, **fused_activation(node))


@KERNELS.emits("matmul", when=is_float)
def matmul(out: Emitter, node: Node) -> None:
    """BATCH_MATMUL refuses constants, but takes a copy of one."""
    operands = [copy(out, x, Value(x.type)) if x.is_constant else x for x in node.inputs]
    adjoints = {"adjoint_lhs": node.attrs["transpose_x"], "adjoint_rhs": node.attrs["transpose_y"]}
    out.op("BATCH_MATMUL", operands, node.outputs, **adjoints)
