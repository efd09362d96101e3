"""Reshaping, slicing, joining and generating tensors."""

from __future__ import annotations

from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import Kernels, is_float, of_type
from nnferry.formats.tflite.writer.ops import movement as lite
from nnferry.formats.tflite.writer.ops import slicing as lite_slicing
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Dim, Node, TensorType, Value, dims
from nnferry.ops.slicing import slice_extent

KERNELS: Kernels = Kernels("movement")

_NUMBERS = (FLOAT32, INT32, INT64)
_WORDS = (FLOAT32, INT32)
COMPUTED = (*_NUMBERS, BOOL)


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


KERNELS.emits("reshape", "squeeze", "unsqueeze", when=lambda node: lite.has_constant_form(node.output.shape))(
    lite.constant_reshape
)
KERNELS.emits("reshape")(lite.reshape)
KERNELS.emits("squeeze")(lite.squeeze)
KERNELS.emits("unsqueeze")(lite.unsqueeze)
KERNELS.emits("shape")(lite.shape)
KERNELS.emits("transpose", when=of_type(*_WORDS))(lite.transpose)
KERNELS.emits("concat", when=of_type(*_NUMBERS))(lite.concat)
KERNELS.emits("tile", when=is_float)(lite.tile)
KERNELS.emits("pad", when=lambda node: is_float(node) and node.attrs["mode"] == "constant")(lite_slicing.pad)


@KERNELS.emits("broadcast_to", when=lambda node: node.input(0).size == 1 and node.output.dtype in COMPUTED)
def fill(out: Emitter, node: Node) -> None:
    x, sizes = node.inputs
    if x.dtype == BOOL:
        numbers = out.step("FILL", [out.int32(sizes), out.cast(x, INT32)], node.output.type.with_dtype(INT32))
        out.op("CAST", [numbers], node.outputs)
    else:
        out.op("FILL", [out.int32(sizes), x], node.outputs)


@KERNELS.emits("gather", when=of_type(*_WORDS))
def gather(out: Emitter, node: Node) -> None:
    out.op("GATHER", [node.input(0), out.int32(node.inputs[1])], node.outputs, axis=node.attrs["axis"])


@KERNELS.emits("range", when=lambda node: node.output.dtype == INT32 and node.input(2).scalar() == 1)
def counting(out: Emitter, node: Node) -> None:
    """RANGE measures the distance to its limit in either direction, and fails if there is none."""
    (start, limit, one), (count,) = node.inputs, node.output.shape
    if dims.surely_le(1, count):
        out.op("RANGE", node.inputs, node.outputs)
        return
    bounds = out.step("MINIMUM", [start, limit], start.type), out.step("ADD", [limit, one], limit.type)
    one_more = out.step("RANGE", [*bounds, one], node.output.type.with_shape([count + 1]))
    out.op("STRIDED_SLICE", [one_more, ints([0]), ints([-1]), ints([1])], node.outputs)


def _has_known_extent(node: Node) -> bool:
    """STRIDED_SLICE moves a start past the end back onto the last element, so it never gives an empty result."""
    x = node.input(0)
    return bool(x.dtype in _NUMBERS and x.type.is_static and lite_slicing.has_constant_bounds(node))


@KERNELS.emits("slice", when=_has_known_extent)
def strided_slice(out: Emitter, node: Node) -> None:
    x, starts, ends = node.inputs
    bounds: list[tuple[Dim, Dim, int]] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(
        node.attrs["axes"], starts.elements(), ends.elements(), node.attrs["steps"], strict=True
    ):
        first, count = slice_extent(x.shape[axis], start, end, step) or (0, 0)
        stride = step if count != 1 else 1
        stop = first + (count - 1) * stride + (1 if stride > 0 else -1)
        bounds[axis] = first, stop if stop != -1 else -1 - x.shape[axis], stride
    out.op("STRIDED_SLICE", [x, *map(ints, zip(*bounds, strict=True))], node.outputs)


KERNELS.emits("slice", when=lambda node: is_float(node) and lite_slicing.as_block(node))(lite_slicing.block_slice)
KERNELS.emits("split", when=lambda node: is_float(node) and len(set(node.attrs["sizes"])) == 1)(lite_slicing.split)
