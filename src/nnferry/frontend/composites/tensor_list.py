"""Lists of tensors of one shape, held as the rows of one tensor."""

from __future__ import annotations

from nnferry.ir import Builder, Value
from nnferry.ops.movement import move_axis, reshape_to


def counts_up(indices: Value) -> bool:
    """Are the indices surely 0, 1, 2 and so on?"""
    if indices.is_constant:
        return indices.elements() == list(range(len(indices.elements())))
    node = indices.made_by("range")
    return node is not None and (node.input(0).scalar(), node.input(2).scalar()) == (0, 1)


def concat_rows(b: Builder, rows: Value, axis: int) -> Value:
    """Join the tensors along one of their own axes, which counts from 0."""
    stacked = move_axis(b, rows, 0, axis)
    count, size = stacked.shape[axis : axis + 2]
    return reshape_to(b, stacked, [*stacked.shape[:axis], count * size, *stacked.shape[axis + 2 :]])
