"""Write through a view, by undoing the IR ops that the view is made of, and tell when PyTorch's view is a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.frontend.operands import require_at
from nnferry.ir import OPS, Array, Builder, Node, Value, dims
from nnferry.ops.movement import inverse_permutation, move_axis, reshape_to
from nnferry.ops.slicing import slice_axis, slice_extent
from nnferry.support.record import Record

Derive = Callable[[Builder, Any], Any]
_RESHAPES = ("reshape", "squeeze", "unsqueeze")
_STRIDED = (*_RESHAPES, "transpose", "slice", "split", "broadcast_to")
_LARGEST_MOCK = 1 << 28


class _Step(Record):
    node: Node
    result: int

    def apply(self, b: Builder, x: Value) -> Value:
        return b.apply(self.node.op, x, *self.node.inputs[1:], **self.node.attrs)[self.result]


def _steps(b: Builder, x: Value, derive: Derive) -> list[_Step] | None:
    """The chain of ops from x to its view. The probe keeps them from folding, and is dead code afterwards."""
    probe = b.identity(x)
    value, steps = derive(b, probe), []
    while value is not probe:
        if not isinstance(value, Value) or value.producer is None or not value.producer.inputs:
            return None
        steps.append(_Step(value.producer, value.producer.outputs.index(value)))
        value = value.producer.inputs[0]
    return steps[::-1]


def write_through(b: Builder, x: Value, derive: Derive, new: Value) -> Value:
    """x, after its view `derive(b, x)` has been overwritten."""
    steps = _steps(b, x, derive)
    if steps is None:
        raise UnsupportedError("writing through this kind of view is not supported")
    view = steps[-1].node.outputs[steps[-1].result] if steps else x
    require_at(b, new.rank == view.rank, f"cannot store {new.type} in {view.type}")
    new, olds = b.cast(new, dtype=x.dtype), [x]
    for step in steps[:-1]:
        olds.append(step.apply(b, olds[-1]))
    for step, old in reversed(list(zip(steps, olds, strict=False))):
        new = _undo(b, step, old, new)
    return new


def _undo(b: Builder, step: _Step, old: Value, new: Value) -> Value:
    op = step.node.op
    attrs = step.node.attrs
    operands = step.node.operands[1:]
    if op in _RESHAPES or (op == "broadcast_to" and old.size == new.size):
        return reshape_to(b, new, old.shape)
    if op == "transpose":
        return b.transpose(new, perm=inverse_permutation(attrs["perm"]))
    if op == "split":
        return _splice(b, old, attrs["axis"], sum(attrs["sizes"][: step.result]), new)
    if op == "slice" and len(attrs["axes"]) == 1:
        axis, stride = attrs["axes"][0], attrs["steps"][0]
        size = old.shape[axis]
        extent = slice_extent(size, operands[0].elements()[0], operands[1].elements()[0], stride)
        if stride == 1 and extent is not None and isinstance(size, int) and all(type(n) is int for n in extent):
            return _splice(b, old, axis, extent[0], new)
        return put_along(b, old, axis, b.slice(b.range(0, size, 1), *operands, axes=[0], steps=[stride]), new)
    if op == "gather":
        axis, (positions,) = attrs["axis"], operands
        if positions.rank == 0 and positions.is_constant and isinstance(old.shape[axis], int):
            return _splice(b, old, axis, positions.scalar(), b.unsqueeze(new, axes=[axis]))
        if not positions.is_constant or len(np.unique(positions.array())) == positions.size:
            new = reshape_to(b, new, [*old.shape[:axis], positions.size, *old.shape[axis + 1 :]])
            return put_along(b, old, axis, b.flatten(positions), new)
    raise UnsupportedError("writing through a view whose elements overlap has no defined result")


def _splice(b: Builder, old: Value, axis: int, start: dims.Dim, new: Value) -> Value:
    parts = [slice_axis(b, old, axis, 0, start), new, slice_axis(b, old, axis, start + new.shape[axis])]
    return b.concat(*([part for part in parts if part.shape[axis] != 0] or [old]), axis=axis)


def put_along(b: Builder, x: Value, axis: int, positions: Value, new: Value, reduction: str = "none") -> Value:
    """x with the slices at a vector of positions replaced or combined."""
    size, count = x.shape[axis], positions.size
    if reduction == "none" and positions.is_constant and isinstance(size, int) and isinstance(count, int):
        sources = np.arange(size)  # runtimes gather faster than they scatter
        if count and 0 <= positions.array().min() <= positions.array().max() < size:
            sources[positions.array()] = size + np.arange(count)
            return b.gather(b.concat(x, new, axis=axis), sources, axis=axis)
    rows, updates = move_axis(b, x, axis, 0), move_axis(b, new, axis, 0)
    return move_axis(b, b.scatter_nd(rows, b.unsqueeze(positions, axes=[1]), updates, reduction=reduction), 0, axis)


def offset_in(b: Builder, root: Value, path: Sequence[Derive]) -> Value:
    """Where in its contiguous memory a view starts."""
    positions = reshape_to(b, b.range(0, root.size, 1), root.shape)
    starts_at_zero = True
    for derive in path:
        steps = _steps(b, positions, derive)
        starts_at_zero &= steps is not None and all(step.node.op in (*_RESHAPES, "transpose") for step in steps)
        positions = derive(b, positions)
    return b.value(0) if starts_at_zero else b.gather(b.flatten(positions), 0, axis=0)


def is_copied(b: Builder, root: Value, path: Sequence[Derive], shape: Sequence[Any] | None) -> bool | None:
    """Does PyTorch copy this view of contiguous memory to give it `shape`, or to make it contiguous? None: unknown.

    NumPy's arrays follow the same stride rules, so the views are replayed on one whose memory is never touched.
    """
    steps: list[_Step] = []
    x = root
    for derive in path:
        found = _steps(b, x, derive)
        if found is None:
            return None
        steps, x = steps + found, found[-1].node.outputs[found[-1].result] if found else x
    if all(step.node.op in _RESHAPES for step in steps):
        return False
    size = root.size
    if not root.type.is_static or not isinstance(size, int) or not 0 < size <= _LARGEST_MOCK:
        return None
    mock = memory = np.empty(root.type.static_shape, np.uint8)
    for step in steps:
        moved = _replay(step, mock)
        if moved is None:
            return None
        mock = moved
    return not (mock.flags.c_contiguous if shape is None else np.may_share_memory(mock.reshape(shape), memory))


def _replay(step: _Step, mock: Array) -> Array | None:
    node, evaluate = step.node, OPS[step.node.op].evaluate
    if node.op == "gather" and node.input(1).rank == 0:
        return np.moveaxis(mock, node.attrs["axis"], 0)[0, ...]
    if node.op not in _STRIDED or evaluate is None or not all(value.is_constant for value in node.operands[1:]):
        return None
    moved = evaluate(mock, *(value.array() for value in node.operands[1:]), **node.attrs)
    return np.asarray(moved[step.result] if node.op == "split" else moved)
