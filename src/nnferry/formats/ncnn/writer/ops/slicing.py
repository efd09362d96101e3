"""Slices, splits and padding."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.errors import UnsupportedError
from nnferry.formats.ncnn.writer.emitter import Emitter, around
from nnferry.formats.ncnn.writer.formulas import number_in
from nnferry.formats.ncnn.writer.net import Blob, Settings
from nnferry.ir import Builder, Dim, Node, Shape, Sym, Value, dims
from nnferry.ops.slicing import END, slice_extent
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()

_TO_THE_END = -233
_PADDINGS = {"constant": 0, "edge": 1, "reflect": 2}
_PAD_KEYS = ((2, 3), (0, 1), (7, 8))  # by axis, from the last


def _extents(node: Node) -> list[tuple[Dim, Dim] | None]:
    x, starts, ends = node.operands
    sizes = [x.shape[axis] for axis in node.attrs["axes"]]
    return list(map(slice_extent, sizes, starts.elements(), ends.elements(), node.attrs["steps"]))


@KERNELS.emits("slice", when=lambda node: min(node.attrs["steps"]) > 0 and None not in _extents(node))
def strided_slice(out: Emitter, node: Node) -> None:
    """Crop has no steps, but a pool with a window of 1 has."""
    x, mat = out.operand(node, 0), out.layout(node).mat
    axes = [out.mat_axis(node, axis) for axis in node.attrs["axes"]]
    starts, ends = (vector.elements() for vector in node.operands[1:])
    x = _crop(out, x, axes, starts, ends, None if max(node.attrs["steps"]) > 1 else mat)
    sizes = list(x.mat)
    for axis, step in zip(axes, node.attrs["steps"], strict=True):
        if step > 1 and sizes[axis] != 1:
            is_inner = len(sizes) == 3 and axis > 0
            before = tuple(sizes) if is_inner else around(sizes, axis)
            sizes[axis] = mat[axis]
            strides = {2: min(step, END), 12: 1} if is_inner and axis == 2 else {2: 1, 12: min(step, END)}
            after = sizes if is_inner else around(sizes, axis)
            x = out.add("Pooling", [out.reshaped(x, before)], {1: 1, 5: 1, **strides}, after)
    out.result(node, x)


def _crop(out: Emitter, x: Blob, axes: list[int], starts: list[Dim], ends: list[Dim], mat: Shape | None) -> Blob:
    sizes, bounds = list(x.mat), {}
    for axis, start, end in zip(axes, starts, ends, strict=True):
        first, count = slice_extent(x.mat[axis], start, end, 1) or (0, 0)
        if count != x.mat[axis]:
            sizes[axis] = count
            bounds[axis] = _plain_bounds(x.mat[axis], start, end, first, first + count)
    if not bounds:
        return x
    firsts, lasts = zip(*bounds.values(), strict=True)
    if all(isinstance(bound, int) for bound in (*firsts, *lasts)):
        return out.add("Crop", [x], {9: firsts, 10: lasts, 11: list(bounds)}, mat or sizes)
    bottoms = [x]
    settings: Settings = {
        key: out.sizes.expression(items, bottoms) for key, items in ((19, firsts), (20, lasts), (21, list(bounds)))
    }
    return out.add("Crop", bottoms, settings, mat or sizes)


def _plain_bounds(size: Dim, start: Dim, end: Dim, first: Dim, last: Dim) -> tuple[Dim, Dim]:
    """Crop clamps an end, and counts a negative one from the back. The result is not empty, so a start is in range."""
    if isinstance(size, Sym):
        first = start if dims.surely_le(0, start) else first
        if last == size:
            last = END
        elif dims.surely_le(0, end) or (isinstance(end, int) and end != _TO_THE_END):
            last = end
    return first, last


@KERNELS.emits("split", when=lambda node: min(node.attrs["sizes"]) > 0)
def split(out: Emitter, node: Node) -> None:
    x, axis, sizes = out.operand(node, 0), out.mat_axis(node, node.attrs["axis"]), node.attrs["sizes"]
    mats = [(*x.mat[:axis], size, *x.mat[axis + 1 :]) for size in sizes]
    layer = out.add("Slice", [x], {0: sizes, 1: axis}, mats[0]).producer
    for mat in mats[1:]:
        out.net.add_top(layer, mat, x.batch)
    for index, top in enumerate(layer.tops):
        out.result(node, top, index)


def _pads(node: Node) -> bool:
    x, amounts, *fill = node.operands
    mode = node.attrs["mode"]
    if mode not in _PADDINGS or not amounts.is_constant or any(number_in(each) is None for each in fill):
        return False
    pairs = zip(amounts.elements(), 2 * x.shape, strict=True)
    return mode != "reflect" or not any(amount and dims.surely_le(size, amount) for amount, size in pairs)


@KERNELS.emits("pad", when=_pads)
def pad(out: Emitter, node: Node) -> None:
    """It reaches the last three axes, so a fourth takes a layer of its own."""
    x, mat, batch, rank = out.operand(node, 0), out.layout(node).mat, out.plan.of_node(node), node.output.rank
    entries, fill = node.input(1).elements(), node.optional_input(2)
    amounts = [entries[axis::rank] for axis in range(rank) if axis != batch]
    how: Settings = {4: _PADDINGS[node.attrs["mode"]], 5: (fill and number_in(fill)) or 0.0}
    inner = {
        key: n for keys, pair in zip(_PAD_KEYS, amounts[::-1], strict=False) for key, n in zip(keys, pair, strict=True)
    }
    if any(inner.values()):
        x = out.add("Padding", [x], how | inner, (x.mat[0], *mat[1:]) if len(mat) == 4 else mat)
    if len(mat) == 4 and any(amounts[0]):
        rest = (mat[1], dims.product(mat[2:]))
        x = out.add(
            "Padding", [out.reshaped(x, (x.mat[0], *rest))], how | {7: amounts[0][0], 8: amounts[0][1]}, (mat[0], *rest)
        )
    out.result(node, x)


@RULES.on("pad")
def pad_by_gathering(b: Builder, node: Node) -> Value | None:
    """A dynamic amount may be 0, and the expansion would then join an empty tensor. So repeat a border of 1."""
    x, amounts, *fill = node.operands
    if node.attrs["mode"] != "constant" or amounts.is_constant:
        return None
    entries = amounts.elements()
    border = [entry if isinstance(entry, int) else 1 for entry in entries]
    y = b.pad(x, border, *fill)
    for axis in range(x.rank):
        before, after = entries[axis :: x.rank]
        if not (isinstance(before, int) and isinstance(after, int)):
            if before is None or after is None:
                raise UnsupportedError("a size that depends on the data")
            positions = b.add(b.range(0, before + x.shape[axis] + after, 1), border[axis] - before)
            y = b.gather(y, b.minimum(b.maximum(positions, 0), y.shape[axis] - 1), axis=axis)
    return y
