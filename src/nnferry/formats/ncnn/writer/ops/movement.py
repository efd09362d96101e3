"""Reshaping, joining and repeating, and the tensors that follow from sizes."""

from __future__ import annotations

import itertools
import math

from nnferry.backend.target import Kernels
from nnferry.errors import UnsupportedError
from nnferry.formats.ncnn.writer.batch import highest_rank
from nnferry.formats.ncnn.writer.emitter import Emitter, around
from nnferry.formats.ncnn.writer.formulas import BINARY, Formula, number_in
from nnferry.formats.ncnn.writer.layout import Layout
from nnferry.formats.ncnn.writer.net import Blob
from nnferry.ir import Builder, Node, Sym, dims
from nnferry.ops import RESHAPES
from nnferry.passes.movement import moves_nothing
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@RULES.on("reshape", "broadcast_to", "tile", "range", "pad", "slice", "resize")
def refuse_sizes_from_data(b: Builder, node: Node) -> None:
    """A layer can read its bottoms' shapes, but not take a size from their elements."""
    sizes = node.operands if node.op == "range" else node.operands[1 : 3 if node.op == "slice" else 2]
    if any(None in x.elements() for x in sizes):
        known = {
            symbol for x in (*node.operands, *b.graph.inputs) for size in x.shape for symbol in dims.symbols_in(size)
        }
        if not all(dims.symbols_in(size) <= known for size in node.output.shape):
            raise UnsupportedError("a size that depends on the data")


@KERNELS.emits(*RESHAPES, "identity")
def reshape(out: Emitter, node: Node) -> None:
    out.alias(node)
    for size, entry in zip(node.output.shape, node.input(1).elements() if node.op == "reshape" else (), strict=False):
        if isinstance(size, Sym) and isinstance(entry, Sym) and size != entry and not out.sizes.can_read(size):
            out.sizes.definitions[size] = entry
    if node.output.rank <= 4 and not all(map(out.sizes.can_read, node.output.shape)):
        out.view(node.output, out.layout(node))  # so that a blob has the new size


@KERNELS.emits("transpose")
def transpose(out: Emitter, node: Node) -> None:
    batch, layout = out.plan.of_node(node), out.layout(node, 0)
    perm = [source for axis, source in enumerate(node.attrs["perm"]) if axis != batch]
    perm = [sorted(perm).index(source) for source in perm]
    mat, home = layout.mat, out.home(node.input(0))
    if moves_nothing(mat, perm):
        out.result(node, out.operand(node, 0))
    elif perm == [1, 0, *range(2, len(mat))] and isinstance(mat[0], int) and _is_channels_of(home, layout):
        out.result(node, out.add("ShuffleChannel", [out.view(node.input(0), home)], {0: mat[0]}))
    else:
        order = list(itertools.permutations(range(len(perm)))).index(tuple(perm))
        out.compute(node, "Permute", [out.operand(node, 0)], {0: order})


def _is_channels_of(image: Layout, layout: Layout) -> bool:
    """Whether the layout's first two axes split the image's channels."""
    is_split = len(image.mat) == 3 and image.mat[0] == dims.product(layout.mat[:2])
    return is_split and image.axis == layout.axis == 0 and image.batch == layout.batch


@KERNELS.emits("concat")
def concat(out: Emitter, node: Node) -> None:
    parts = [out.operand(node, position) for position in range(len(node.inputs))]
    out.compute(node, "Concat", parts, {0: out.mat_axis(node, node.attrs["axis"])})


@KERNELS.emits("tile", when=lambda node: node.input(1).is_constant)
def tile(out: Emitter, node: Node) -> None:
    batch = out.plan.of_node(node)
    repeats = [count for axis, count in enumerate(node.input(1).elements()) if axis != batch]
    out.result(node, _tiled(out, out.operand(node, 0), repeats))


def _tiled(out: Emitter, x: Blob, repeats: list[int]) -> Blob:
    if len(repeats) == 4 and repeats[1] == math.prod(repeats):  # releases of 2024 would see nothing to do
        mat = (x.mat[0], x.mat[1] * repeats[1], *x.mat[2:])
        return out.reshaped(_tiled(out, out.reshaped(x, around(x.mat, 1)), repeats[:3]), mat)
    return out.add("Tile", [x], {2: repeats}, [size * count for size, count in zip(x.mat, repeats, strict=True)])


@KERNELS.emits("broadcast_to", when=lambda node: node.output.rank <= highest_rank(node))
def broadcast_to(out: Emitter, node: Node) -> None:
    """Tile has fixed counts, so a dynamic axis is filled by a product with ones."""
    x, mat = out.aligned(node, 0), out.layout(node).mat
    repeats = [size if have == 1 and isinstance(size, int) else 1 for have, size in zip(x.mat, mat, strict=True)]
    if max(repeats) > 1:
        x = _tiled(out, x, repeats)
    for axis, size in enumerate(mat):
        if x.mat[axis] != size:
            ones = out.reshaped(out.sizes.ones(size), [size if other == axis else 1 for other in range(len(mat))])
            x = out.add("BinaryOp", [x, ones], {0: BINARY["mul"][0]}, (*x.mat[:axis], size, *x.mat[axis + 1 :]))
    out.result(node, x)


@KERNELS.emits("depth_to_space", "space_to_depth")
def move_blocks(out: Emitter, node: Node) -> None:
    type = "PixelShuffle" if node.op == "depth_to_space" else "Reorg"
    out.compute(node, type, [out.operand(node, 0)], {0: node.attrs["block"], 1: not node.attrs["depth_first"]})


@KERNELS.emits("shape")
def shape(out: Emitter, node: Node) -> None:
    """Layers take their sizes from expressions, so this is needed only where a size is used as a number."""
    f = Formula(out)
    sizes = [out.reshaped(f.blob(f.count(size)), (1,)) for size in node.input(0).shape]
    out.result(node, out.add("Concat", sizes, {0: 0}, (len(sizes),)) if len(sizes) > 1 else sizes[0])


@KERNELS.emits("range")
def value_range(out: Emitter, node: Node) -> None:
    f = Formula(out)
    start, step = (out.view(x, Layout((1, 1))) if (n := number_in(x)) is None else n for x in node.operands[::2])
    out.result(node, f.blob(f.add(f.mul(f.positions(node.output.shape[0]), step), start)))
