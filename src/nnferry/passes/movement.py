"""Rules that merge or drop transposes, reshapes, casts and other data movement."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.ir import Builder, Node, Shape, Sym, Value
from nnferry.ops import RESHAPES
from nnferry.ops.movement import reshape_to
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


def moves_nothing(shape: Shape, perm: Sequence[int]) -> bool:
    """A transpose that only displaces axes of size 1 is a reshape."""
    order = [axis for axis in perm if shape[axis] != 1]
    return order == sorted(order)


def fits_constant_shape(shape: Shape) -> bool:
    """Can a constant, with at most one -1, spell this shape?"""
    dynamic = sum(isinstance(size, Sym) for size in shape)
    return dynamic == 0 or (dynamic == 1 and 0 not in shape)


def transposed(b: Builder, x: Value, perm: Sequence[int]) -> Value:
    """A transpose of x, merged with the one that made x."""
    if (inner := x.made_by("transpose")) is not None:
        return b.transpose(inner.input(0), perm=[inner.attrs["perm"][axis] for axis in perm])
    return b.transpose(x, perm=perm)


def moves_behind(value: Value) -> tuple[Value, list[Node]]:
    """Walk back through transposes and reshapes that nothing else needs: where they start, and the nodes."""
    moves: list[Node] = []
    while (move := value.only_made_by("transpose", *RESHAPES)) is not None:
        value = move.input(0)
        moves = [move, *moves]
    return value, moves


def replay(b: Builder, moves: Sequence[Node], x: Value) -> Value:
    for move in moves:
        (x,) = reapply(b, move, x, *move.inputs[1:])
    return x


@RULES.on("transpose")
def merge_transposes(b: Builder, node: Node) -> Value | None:
    return transposed(b, node.input(0), node.attrs["perm"]) if node.input(0).made_by("transpose") else None


def _same_order_source(x: Value) -> Value:
    """The earliest value that holds x's elements in x's order."""
    while node := x.made_by(*RESHAPES, "transpose"):
        if node.op == "transpose" and not moves_nothing(node.input(0).shape, node.attrs["perm"]):
            break
        x = node.input(0)
    return x


@RULES.on(*RESHAPES)
def merge_reshapes(b: Builder, node: Node) -> Value | None:
    source = _same_order_source(node.input(0))
    shape = node.output.shape
    if source.shape == shape:
        return source
    is_plain = node.op == "reshape" and node.input(1).is_constant
    if fits_constant_shape(shape) and not (is_plain and source is node.input(0)):
        return reshape_to(b, source, shape)
    if source is node.input(0):
        return None
    if node.op == "reshape":
        return b.reshape(source, node.input(1))
    inner = node.input(0).made_by("unsqueeze")
    if node.op != "unsqueeze" or inner is None:
        return None
    places = [axis for axis in range(len(shape)) if axis not in node.attrs["axes"]]
    inner_axes = [places[axis] for axis in inner.attrs["axes"]]
    return b.unsqueeze(inner.input(0), axes=sorted([*node.attrs["axes"], *inner_axes]))


@RULES.on("shape")
def hoist_shape_above_transpose(b: Builder, node: Node) -> Value | None:
    inner = node.input(0).made_by("transpose")
    return b.gather(b.shape(inner.input(0)), inner.attrs["perm"], axis=0) if inner else None


@RULES.on("gather")
def merge_gathers(b: Builder, node: Node) -> Value | None:
    x, indices = node.operands
    inner = node.input(0).made_by("gather")
    if inner is None or x.rank != 1 or not indices.is_constant:
        return None
    source, inner_indices = inner.operands
    if source.rank != 1 or not inner_indices.is_constant:
        return None
    return b.gather(source, b.gather(inner_indices, indices, axis=0), axis=0)


@RULES.on("cast")
def merge_casts(b: Builder, node: Node) -> Value | None:
    inner = node.input(0).made_by("cast")
    if inner is None or inner.input(0).dtype != node.output.dtype:
        return None
    first = inner.input(0).dtype
    middle = inner.output.dtype
    is_lossless = np.can_cast(first, middle, "safe") and first.itemsize < middle.itemsize
    return inner.input(0) if is_lossless else None


@RULES.on("concat")
def drop_empty_parts(b: Builder, node: Node) -> Value | None:
    parts = [part for part in node.operands if part.shape[node.attrs["axis"]] != 0]
    return b.concat(*parts, **node.attrs) if 0 < len(parts) < len(node.operands) else None


@RULES.on("concat")
def rejoin_split(b: Builder, node: Node) -> Value | None:
    split = node.input(0).made_by("split")
    is_undone = split is not None and split.outputs == node.inputs and node.attrs == {"axis": split.attrs["axis"]}
    return split.input(0) if split is not None and is_undone else None
