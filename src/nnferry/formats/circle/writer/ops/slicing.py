"""Slices, splits and padding."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import NUMBERS, is_float
from nnferry.formats.tflite.writer.ops import slicing as lite
from nnferry.ir import Dim, Node
from nnferry.ops.slicing import slice_extent

KERNELS: Kernels[Emitter] = Kernels()


def _has_known_extent(node: Node) -> bool:
    """STRIDED_SLICE moves a start past the end back onto the last element, so it never gives an empty result."""
    x = node.input(0)
    return bool(x.dtype in NUMBERS and x.type.is_static and lite.has_constant_bounds(node))


@KERNELS.emits("slice", when=_has_known_extent)
def strided_slice(out: Emitter, node: Node) -> None:
    x, starts, ends = node.operands
    bounds: list[tuple[Dim, Dim, int]] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(
        node.attrs["axes"], starts.elements(), ends.elements(), node.attrs["steps"], strict=True
    ):
        first, count = slice_extent(x.shape[axis], start, end, step) or (0, 0)
        stride = step if count != 1 else 1
        stop = first + (count - 1) * stride + (1 if stride > 0 else -1)
        if stop == -1:  # before the first element, which a negative bound must count from the end
            stop -= x.shape[axis]
        bounds[axis] = first, stop, stride
    out.op("STRIDED_SLICE", [x, *map(ints, zip(*bounds, strict=True))], node.outputs)


KERNELS.emits("slice", when=lambda node: is_float(node) and lite.as_block(node))(lite.block_slice)

KERNELS.emits("split", when=lambda node: is_float(node) and len(set(node.attrs["sizes"])) == 1)(lite.split)

KERNELS.emits("pad", when=lambda node: is_float(node) and node.attrs["mode"] == "constant")(lite.pad)
