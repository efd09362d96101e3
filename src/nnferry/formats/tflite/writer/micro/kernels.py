"""The nodes that TensorFlow Lite Micro has a kernel for. Most are written as for LiteRT."""

from __future__ import annotations

from collections.abc import Collection

from nnferry.backend.target import Kernels, Predicate
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import FLOATS, WORDS, direct
from nnferry.formats.tflite.writer.ops import movement, scattering, slicing
from nnferry.formats.tflite.writer.target import TARGET as LITERT
from nnferry.ir import BOOL, DType, Node, OpName
from nnferry.ops import RESHAPES

NAME = "TensorFlow Lite Micro"

KERNELS: Kernels[Emitter] = Kernels()

MOST_JOINED = 10


def _as_for_litert(*ops: OpName, types: Collection[DType] | None = None, when: Predicate = lambda node: True) -> None:
    KERNELS.emits(*ops, types=types, when=lambda node: LITERT.has_kernel(node) and when(node))(LITERT.emit)


_as_for_litert("conv", "conv_transpose", "linear", "matmul", "max_pool", "average_pool", "resize", types=FLOATS)
_as_for_litert("relu", "prelu", "leaky_relu", "elu", "sigmoid", "tanh", "hard_swish", types=FLOATS)
_as_for_litert("clip", types=FLOATS, when=lambda node: node.attrs["low"] == 0)
_as_for_litert("softmax", "log_softmax", "cumsum", "arg_max", "arg_min", types=FLOATS)
_as_for_litert("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", types=FLOATS)
_as_for_litert("abs", "neg", "sqrt", "square", "sin", "cos", "floor", "ceil", "round", types=FLOATS)
_as_for_litert("floor_div", "mod", types=FLOATS)
_as_for_litert("add", "sub", "mul", "div", "maximum", "minimum", types=WORDS)
_as_for_litert("less", "less_equal", "greater", "greater_equal", types=WORDS)
_as_for_litert("equal", "not_equal", types=[*WORDS, BOOL])
_as_for_litert("logical_and", "logical_or", "logical_xor", "logical_not")
_as_for_litert("transpose", "where", "gather", "depth_to_space", "space_to_depth", "split", types=FLOATS)
_as_for_litert("pad", types=WORDS, when=lambda node: node.input(1).is_constant)
_as_for_litert("slice", types=[*WORDS, BOOL], when=slicing.has_constant_bounds)
_as_for_litert("concat", types=[*WORDS, BOOL], when=lambda node: len(node.inputs) <= MOST_JOINED)
_as_for_litert("scatter_nd", types=WORDS, when=scattering.replaces_one_row)
_as_for_litert("cast", "quantize", "dequantize", "fake_quantize", "requantize", "if", "while")

KERNELS.emits("exp", "log", "rsqrt", types=FLOATS)(direct)
KERNELS.emits(*RESHAPES, "identity", when=lambda node: node.output.type.is_static)(movement.constant_reshape)


@KERNELS.emits("broadcast_to", when=lambda node: node.output.type.is_static)
def broadcast_to(out: Emitter, node: Node) -> None:
    out.op("BROADCAST_TO", [node.input(0), ints(node.output.shape)], node.outputs)
