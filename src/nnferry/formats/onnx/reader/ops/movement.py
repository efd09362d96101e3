"""Operators that read or change a tensor's shape, or rearrange its elements."""

from __future__ import annotations

from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.branches import ForkError
from nnferry.formats.onnx.reader.operands import (
    axes_in,
    axis_in,
    constant_int,
    constant_ints,
    entries,
    expect_rank,
    one_of,
    scalar,
    size_operands,
)
from nnferry.formats.onnx.reader.table import Ints, NodeContext, reads
from nnferry.formats.onnx.reader.values import RankError, SourceValue
from nnferry.ir import Builder, OpName, Sym, Value, dims, require
from nnferry.ops import movement
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis


@reads("Identity")
def identity(b: Builder, x: SourceValue) -> SourceValue:
    return x


@reads("Shape")
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    first, last, _ = slice(start, end).indices(x.rank)
    return slice_axis(b, b.shape(x), 0, first, max(first, last))


@reads("Size")
def size(b: Builder, x: Value) -> Value:
    return b.value(x.size)


@reads("Reshape", inputs_since=5)
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = size_operands(b, shape, "the shape")
    if not allowzero:
        require(0 not in sizes[x.rank :], f"a 0 in the shape copies an axis beyond rank {x.rank}")
        sizes[: x.rank] = [_copied_if_zero(b, x, axis, size) for axis, size in enumerate(sizes[: x.rank])]
    if any(isinstance(size, Value) for size in sizes):
        return b.reshape(x, sizes)
    if sizes.count(-1) == 1:
        remaining = dims.exact_quotient(x.size, -dims.product(sizes))
        if not isinstance(remaining, int) or remaining < 0:
            return b.reshape(x, sizes)
        sizes[sizes.index(-1)] = remaining
    return reshape_to(b, x, sizes) if dims.product(sizes) == x.size else b.reshape(x, sizes)


def _copied_if_zero(b: Builder, x: Value, axis: int, size: Any) -> Any:
    if isinstance(size, int):
        return x.shape[axis] if size == 0 else size
    # A size made from other sizes without subtracting is 0 only where a tensor is empty, and then it means 0.
    if isinstance(size, Sym) and (min(size.terms.values()) > 0 or dims.exact_quotient(x.size, size) is not None):
        return size
    return b.where(b.equal(size, 0), x.shape[axis], size)


@reads("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else axis_in(axis, x.rank)
    return reshape_to(b, x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@reads("Squeeze", inputs_since=13)
def squeeze(b: Builder, x: Value, axes: Value | None) -> Value:
    if axes is not None and (listed := constant_ints(axes, "the axes")):
        return b.squeeze(x, axes=sorted({axis_in(axis, x.rank) for axis in listed}))
    x = b.squeeze(x, axes=[axis for axis, size in enumerate(x.shape) if size == 1])
    undecided = [axis for axis, size in enumerate(x.shape) if not dims.surely_different(size, 1)]
    if not undecided:
        return x
    reason = "without axes, the result's rank depends on dynamic sizes; pin them with --input"
    if len(undecided) > 1:
        raise UnsupportedError(reason)
    (axis,) = undecided
    dropped = Body(lambda b, _, then: then(b, [b.gather(x, 0, axis=axis)]), 1, ())
    kept = Body(lambda b, _, then: then(b, [x]), 1, ())
    raise ForkError(reason, b.equal(x.shape[axis], 1), (dropped, kept))


@reads("Unsqueeze", inputs_since=13)
def unsqueeze(b: Builder, x: Value, axes: Value) -> Value:
    listed = constant_ints(axes, "the axes")
    return b.unsqueeze(x, axes=sorted(axes_in(listed, x.rank + len(listed))))


@reads("Transpose")
def transpose(b: Builder, x: Value, *, perm: Ints | None = None) -> Value:
    if perm is None:
        return b.transpose(x, perm=range(x.rank)[::-1])
    expect_rank(x, len(perm))
    return b.transpose(x, perm=perm)


@reads("Concat")
def concat(b: Builder, first: Value, *others: Value, ctx: NodeContext, axis: int | None = None) -> Value:
    require(axis is not None or ctx.opset < 4, "its attribute axis is missing")
    return join(b, [first, *others], 1 if axis is None else axis)


def join(b: Builder, parts: list[Value], axis: int) -> Value:
    """Runtimes pass over empty parts, whatever their other sizes."""
    filled = [part for part in parts if part.size != 0] or parts
    if len({part.rank for part in filled}) > 1:
        raise RankError(f"cannot join {' and '.join(str(part.type) for part in filled[:4])}")
    return b.concat(*filled, axis=axis_in(axis, filled[0].rank))


@reads("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    entries(shape, "the shape")
    return movement.expand(b, x, b.flatten(shape))


@reads("Tile", since=6)
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    expect_rank(x, len(entries(repeats, "the repeats")))
    return b.tile(x, repeats)


@reads("Tile")
def tile_one_axis(b: Builder, x: Value, tiles: Value, axis: Value) -> Value:
    along = axis_in(constant_int(axis, "the axis"), x.rank)
    return b.tile(x, [scalar(b, tiles) if index == along else 1 for index in range(x.rank)])


@reads("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, x: Value, *, ctx: NodeContext, blocksize: int, mode: str = "DCR") -> list[Value]:
    expect_rank(x, 4)
    name: OpName = "depth_to_space" if ctx.op_type == "DepthToSpace" else "space_to_depth"
    return b.apply(name, x, block=blocksize, depth_first=one_of(mode, ("DCR", "CRD"), "the mode") == "CRD")
