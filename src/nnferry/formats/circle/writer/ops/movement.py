"""Reshaping, joining and generating tensors.

DEPTH_TO_SPACE and SPACE_TO_DEPTH are left out: onert never resizes their results.
"""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import FLOATS, NUMBERS, WORDS
from nnferry.formats.tflite.writer.ops import movement as lite
from nnferry.ir import BOOL, INT32, Node, TensorType, Value, dims
from nnferry.ops import RESHAPES
from nnferry.passes.movement import fits_constant_shape

KERNELS: Kernels[Emitter] = Kernels()


COMPUTED = (*NUMBERS, BOOL)


def copy(out: Emitter, x: Value, result: Value) -> Value:
    """Give x's elements, of any type, to a result of the same sizes."""
    if result.rank == 0:  # RESHAPE crashes on an empty shape
        return out.op("SQUEEZE", [x], [result])
    return out.op("RESHAPE", [x, ints(x.shape) if x.type.is_static else sizes_of(out, x)], [result])


def sizes_of(out: Emitter, x: Value) -> Value:
    return out.step("SHAPE", [x], TensorType(INT32, (x.rank,)), out_type="INT32")


def duplicate(out: Emitter, x: Value, result: Value) -> Value:
    """A copy in memory of its own, which RESHAPE does not promise."""
    return out.op("CAST", [x], [result]) if x.dtype in COMPUTED else copy(out, x, result)


@KERNELS.emits("identity")
def identity(out: Emitter, node: Node) -> None:
    duplicate(out, node.input(0), node.output)


@KERNELS.emits("reshape", "squeeze", when=lambda node: node.output.rank == 0)
def scalar(out: Emitter, node: Node) -> None:
    copy(out, node.input(0), node.output)


KERNELS.emits(*RESHAPES, when=lambda node: fits_constant_shape(node.output.shape))(lite.constant_reshape)
KERNELS.emits("reshape")(lite.reshape)
KERNELS.emits("squeeze")(lite.squeeze)
KERNELS.emits("unsqueeze")(lite.unsqueeze)
KERNELS.emits("shape")(lite.shape)
KERNELS.emits("transpose", types=WORDS)(lite.transpose)
KERNELS.emits("concat", types=NUMBERS)(lite.concat)
KERNELS.emits("tile", types=FLOATS)(lite.tile)


@KERNELS.emits("broadcast_to", when=lambda node: node.input(0).size == 1 and node.output.dtype in COMPUTED)
def fill(out: Emitter, node: Node) -> None:
    x, sizes = node.operands
    if x.dtype == BOOL:
        numbers = out.step("FILL", [out.int32(sizes), out.cast(x, INT32)], node.output.type.with_dtype(INT32))
        out.op("CAST", [numbers], node.outputs)
    else:
        out.op("FILL", [out.int32(sizes), x], node.outputs)


@KERNELS.emits("range", when=lambda node: node.output.dtype == INT32 and node.input(2).scalar() == 1)
def unit_step_range(out: Emitter, node: Node) -> None:
    """RANGE measures the distance to its limit in either direction, and fails if there is none."""
    start, limit, one = node.operands
    (count,) = node.output.shape
    if dims.surely_le(1, count):
        out.op("RANGE", node.inputs, node.outputs)
        return
    bounds = out.step("MINIMUM", [start, limit], start.type), out.step("ADD", [limit, one], limit.type)
    one_more = out.step("RANGE", [*bounds, one], node.output.type.with_shape([count + 1]))
    out.op("STRIDED_SLICE", [one_more, ints([0]), ints([-1]), ints([1])], node.outputs)
