"""Writing elements by index. Indices are never negative."""

from __future__ import annotations

from nnferry.ir import AxisRule, Shape, TensorType, Value, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import ANY, INTEGERS, check_operands
from nnferry.ops.gathering import index_depth

REDUCTIONS = ("none", "add", "mul", "max", "min")


def _check(x: Value, updates: Value, expected: Shape, reduction: str) -> None:
    check_operands(ANY, x, updates)
    require(reduction in REDUCTIONS, f"unknown reduction {reduction!r}")
    require(updates.rank == len(expected), f"updates {updates.type} must have rank {len(expected)}")
    for size, wanted in zip(updates.shape, expected, strict=True):
        same_size(size, wanted, "the sizes of the updates and of what they replace")


@op("scatter_nd", index_operands=(1,))
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> TensorType:
    """A copy of x with the addressed rows replaced or combined. Without a reduction, the last duplicate wins."""
    _check(x, updates, (*indices.shape[:-1], *x.shape[index_depth(x, indices) :]), reduction)
    return x.type


@op("scatter_elements", axis_rule=AxisRule(operands=(0, 1, 2)), index_operands=(1,))
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none") -> TensorType:
    """The inverse of gather_elements."""
    check_operands(INTEGERS, indices)
    require(x.rank == indices.rank, f"data and indices have ranks {x.rank} and {indices.rank}")
    _check(x, updates, indices.shape, reduction)
    return x.type
