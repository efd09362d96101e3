"""Rules that carry a transpose across a reshape, towards another with which it can merge."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import OPS, Builder, Dim, Node, Shape, Value, dims
from nnferry.ops import RESHAPES
from nnferry.ops.movement import inverse_permutation, reshape_to
from nnferry.passes.movement import moves_nothing
from nnferry.passes.rewrite import Rules

SINK = Rules()
RAISE = Rules()

_PLAIN_RANK = 4  # every runtime transposes this many axes well
_LOOK_AHEAD = 8


def _axis_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of old and new axes that hold the same elements. Axes of size 1 are left out."""
    old_axes = [axis for axis, size in enumerate(old) if size != 1]
    new_axes = [axis for axis, size in enumerate(new) if size != 1]
    groups = []
    while old_axes and new_axes:
        old_run = [old_axes.pop(0)]
        new_run = [new_axes.pop(0)]
        while (old_size := _size(old, old_run)) != (new_size := _size(new, new_run)):
            if dims.exact_quotient(new_size, old_size) is not None:
                shorter = old_run
                waiting = old_axes
            elif dims.exact_quotient(old_size, new_size) is not None:
                shorter = new_run
                waiting = new_axes
            else:
                return None
            if not waiting:
                return None
            shorter.append(waiting.pop(0))
        groups.append((old_run, new_run))
    return None if old_axes or new_axes else groups


def _size(shape: Shape, axes: Sequence[int]) -> Dim:
    return dims.product(shape[axis] for axis in axes)


def _order_before(perm: Sequence[int], permuted: Shape, reshaped: Shape) -> list[int] | None:
    """The reshaped axes, in the order that their elements had before `perm`, if the reshape merges only neighbours."""
    groups = _axis_groups(permuted, reshaped)
    if groups is None:
        return None
    place = {axis: index for index, axis in enumerate(a for a in inverse_permutation(perm) if permuted[a] != 1)}
    if any(place[axis] != place[run[0]] + offset for run, _ in groups for offset, axis in enumerate(run)):
        return None
    moved = [axis for _, run in sorted(groups, key=lambda group: place[group[0][0]]) for axis in run]
    ones = [axis for axis, size in enumerate(reshaped) if size == 1]
    for axis in ones:  # a 1 stays behind the axis that it follows, so that a batch of 1 stays first
        moved.insert(moved.index(axis - 1) + 1 if axis else 0, axis)
    return moved


def _transposes_next(value: Value) -> bool:
    return all(user.op == "transpose" for user in value.users)


def _reaches_transpose(value: Value, downstream: bool) -> bool:
    """Is there a transpose that this one could meet, past a few ops that let transposes through?"""
    frontier = [value]
    for _step in range(_LOOK_AHEAD):
        nodes = [node for v in frontier for node in (v.users if downstream else [v.producer]) if node is not None]
        if any(node.op == "transpose" for node in nodes):
            return True
        passable = (node for node in nodes if node.op in RESHAPES or (node.op in OPS and OPS[node.op].axis_rule))
        beyond = (v for node in passable for v in (node.outputs if downstream else node.inputs) if v is not None)
        frontier = list(dict.fromkeys(beyond))[:_LOOK_AHEAD]
    return False


@SINK.on(*RESHAPES)
def sink_transpose(b: Builder, node: Node) -> Value | None:
    inner = node.input(0).only_made_by("transpose")
    shape = node.output.shape
    if inner is None or moves_nothing(inner.input(0).shape, inner.attrs["perm"]):
        return None
    if len(shape) > max(_PLAIN_RANK, inner.output.rank) and not _transposes_next(node.output):
        return None
    order = _order_before(inner.attrs["perm"], inner.output.shape, shape)
    if order is None or not _reaches_transpose(node.output, downstream=True):
        return None
    return b.transpose(reshape_to(b, inner.input(0), [shape[axis] for axis in order]), perm=inverse_permutation(order))


@RAISE.on("transpose")
def raise_transpose(b: Builder, node: Node) -> Value | None:
    inner = node.input(0).only_made_by(*RESHAPES)
    if inner is None or moves_nothing(inner.output.shape, node.attrs["perm"]):
        return None
    source = inner.input(0)
    if source.rank > max(_PLAIN_RANK, node.output.rank) and not source.made_by("transpose"):
        return None
    order = _order_before(inverse_permutation(node.attrs["perm"]), inner.output.shape, source.shape)
    if order is None or not _reaches_transpose(source, downstream=False):
        return None
    return reshape_to(b, b.transpose(source, perm=order), node.output.shape)
