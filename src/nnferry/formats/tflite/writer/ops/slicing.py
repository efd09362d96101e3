"""Slices, splits and padding."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.ir import INT32, Node, Value
from nnferry.ops.slicing import END, LONGEST_STEP, slice_extent

KERNELS: Kernels[Emitter] = Kernels()


_DELEGATED_PARTS = 4


def has_constant_bounds(node: Node) -> bool:
    return bool(node.input(1).is_constant and node.input(2).is_constant)


def bounds(node: Node) -> list[tuple[int, int, int]]:
    """The start, end and step of every axis."""
    x, starts, ends = node.operands
    found = [(0, END, 1)] * x.rank
    for axis, *given in zip(node.attrs["axes"], starts.elements(), ends.elements(), node.attrs["steps"], strict=True):
        start, end, step = (max(-END, min(number, END)) for number in given)
        found[axis] = start, end, step
    return found


def as_block(node: Node) -> list[tuple[int, int]] | None:
    """Each axis's offset and size, -1 for all of a dynamic one, if the slice is such a block."""
    if not has_constant_bounds(node):
        return None
    block = []
    for size, (start, end, step) in zip(node.input(0).shape, bounds(node), strict=True):
        first, count = slice_extent(size, start, end, step) or (None, None)
        if (start, end, step) == (0, END, 1) and not isinstance(size, int):
            block.append((0, -1))
        elif isinstance(first, int) and isinstance(count, int) and (step == 1 or count == 1):
            block.append((first, count))
        else:
            return None
    return block


@KERNELS.emits("slice", when=as_block)
def block_slice(out: Emitter, node: Node) -> None:
    offsets, sizes = zip(*as_block(node) or (), strict=True)
    out.op("SLICE", [node.input(0), ints(offsets), ints(sizes)], node.outputs)


def _steps(steps: tuple[int, ...]) -> Value:
    return ints([max(-LONGEST_STEP, min(step, LONGEST_STEP)) for step in steps])


@KERNELS.emits("slice", when=has_constant_bounds)
def strided_slice(out: Emitter, node: Node) -> None:
    starts, ends, steps = zip(*bounds(node), strict=True)
    open_ends = sum(1 << axis for axis, end in enumerate(ends) if end == END and steps[axis] > 0)
    operands = [node.input(0), ints(starts), ints(ends), _steps(steps)]
    out.op("STRIDED_SLICE", operands, node.outputs, end_mask=open_ends)


def has_full_bounds(node: Node) -> bool:
    x, starts, ends = node.operands
    return bool(node.attrs["axes"] == tuple(range(x.rank)) and starts.dtype == ends.dtype == INT32)


@KERNELS.emits("slice", when=has_full_bounds)
def computed_slice(out: Emitter, node: Node) -> None:
    out.op("STRIDED_SLICE", [*node.inputs, _steps(node.attrs["steps"])], node.outputs)


def _splits_evenly(node: Node) -> bool:
    """XNNPACK leaves other splits to the plain kernels, but takes the slices that they expand to."""
    sizes = node.attrs["sizes"]
    return len(set(sizes)) == 1 and len(sizes) <= _DELEGATED_PARTS and node.output.is_float


@KERNELS.emits("split", when=_splits_evenly)
def split(out: Emitter, node: Node) -> None:
    out.op("SPLIT", [ints(node.attrs["axis"]), node.input(0)], node.outputs, num_splits=len(node.outputs))


@KERNELS.emits("pad", when=lambda node: node.attrs["mode"] == "constant")
def pad(out: Emitter, node: Node) -> None:
    x, pads = node.operands[:2]
    fill = node.optional_input(2)
    paddings = out.transposed(out.reshaped(out.int32(pads), [2, x.rank]), (1, 0))
    if fill is None or fill.scalar() == 0:
        out.op("PAD", [x, paddings], node.outputs)
    else:
        out.op("PADV2", [x, paddings, fill], node.outputs)
