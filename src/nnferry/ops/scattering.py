"""Writing elements by index. Indices are never negative."""

from __future__ import annotations

import numpy as np

from nnferry.ir import (
    BOOL,
    INT32,
    Array,
    AxisRule,
    Builder,
    Dim,
    DType,
    OpName,
    Shape,
    TensorType,
    Value,
    dims,
    op,
    require,
)
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import ANY, INTEGERS, check_operands
from nnferry.ops.indexing import check_indices, flat_element_positions, flat_row_positions, index_depth
from nnferry.ops.loops import doubling
from nnferry.ops.movement import reshape_to
from nnferry.ops.reductions import extreme_value, shifted_pairs
from nnferry.ops.slicing import slice_axis
from nnferry.ops.sorting import positions_below, sort

REDUCTIONS = ("none", "add", "mul", "max", "min")

_COMBINE: dict[str, OpName] = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_REDUCE: dict[str, OpName] = {"add": "reduce_sum", "mul": "reduce_prod", "max": "reduce_max", "min": "reduce_min"}
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

# Comparing every row with every update is quadratic, so it serves only when one of them is few or both are small.
_FEW = 8
_SMALL = 1 << 16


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


def _scattered(x: Array, coordinates: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        result[coordinates] = updates
    else:
        _UFUNCS[reduction].at(result, coordinates, updates)
    return result


@scatter_nd.reference
def _(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    check_indices(indices, np.array(x.shape[: indices.shape[-1]]))
    # An extra axis makes an empty index tuple address the whole tensor.
    coordinates = np.zeros(indices.shape[:-1], int), *np.moveaxis(indices, -1, 0)
    return _scattered(x[None], coordinates, updates, reduction).reshape(x.shape)


@scatter_elements.reference
def _(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    check_indices(indices, x.shape[axis])
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return _scattered(x, tuple(coordinates), updates, reduction)


scatter_nd.identity_when(lambda x, indices, updates, **attrs: updates.size == 0)
scatter_elements.identity_when(lambda x, indices, updates, **attrs: updates.size == 0)


@scatter_elements.expansion
def _(b: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str) -> Value:
    positions = reshape_to(b, flat_element_positions(b, x, b.cast(indices, dtype=INT32), axis), [indices.size, 1])
    return reshape_to(b, b.scatter_nd(b.flatten(x), positions, b.flatten(updates), reduction=reduction), x.shape)


def is_zeros(x: Value) -> bool:
    """Whether x is surely all zeros. Summing into zeros is the one scatter that the expansions rely on."""
    while node := x.made_by("broadcast_to", "tile", "reshape", "unsqueeze"):
        x = node.input(0)
    return x.is_constant and not x.array().any()


def as_rows(b: Builder, x: Value, indices: Value, updates: Value) -> tuple[Value, Value, Value]:
    """A scatter_nd's operands as a matrix, a vector of row numbers, and a matrix with one row for each."""
    depth = index_depth(x, indices)
    count = dims.product(indices.shape[:-1])
    width = dims.product(x.shape[depth:])
    if depth == 0:
        positions = b.broadcast_to(b.value(0, INT32), [count])
    else:
        indices = b.cast(indices, dtype=INT32)
        positions = reshape_to(b, indices if depth == 1 else flat_row_positions(b, x, indices), [count])
    return reshape_to(b, x, [dims.product(x.shape[:depth]), width]), positions, reshape_to(b, updates, [count, width])


@scatter_nd.expansion
def _(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    """Every scatter becomes a sum into zeros and gathers; a sum into zeros becomes gathers alone."""
    if x.dtype == BOOL and reduction != "none":
        reduction = "max" if reduction in ("add", "max") else "min"
        numbers = b.scatter_nd(b.cast(x, dtype=INT32), indices, b.cast(updates, dtype=INT32), reduction=reduction)
        return b.cast(numbers, dtype=BOOL)
    if reduction == "add" and not is_zeros(x):
        return b.add(
            x, b.scatter_nd(b.broadcast_to(b.value(0, x.dtype), list(x.shape)), indices, updates, reduction="add")
        )
    rows, positions, updates = as_rows(b, x, indices, updates)
    count, width = rows.shape
    # Update 0 is a filler that changes nothing: it stands for "no update", and no tensor is then empty.
    positions = b.concat([0], positions, axis=0)
    if reduction == "none":
        last = _last_updates(b, positions, count)
        sources = b.where(b.equal(last, 0), positions_below(b, count), b.add(last, count - 1))
        return reshape_to(b, b.gather(b.concat(rows, updates, axis=0), sources, axis=0), x.shape)
    neutral = _neutral(reduction, x.dtype)
    totals = _totals(b, positions, b.concat(b.broadcast_to(neutral, [1, width]), updates, axis=0), count, reduction)
    return reshape_to(b, totals if reduction == "add" else b.apply(_COMBINE[reduction], rows, totals)[0], x.shape)


def _neutral(reduction: str, dtype: DType) -> Array:
    if reduction in ("max", "min"):
        return np.array(extreme_value(dtype, highest=reduction == "min"), dtype)
    return np.array(1 if reduction == "mul" else 0, dtype)


def _is_cheap_to_pair(rows: Dim, updates: Dim, width: Dim = 1) -> bool:
    return dims.surely_le(rows * updates * width, _SMALL) or any(dims.surely_le(n, _FEW) for n in (rows, updates))


def _pairs(b: Builder, positions: Value, count: Dim) -> Value:
    """[rows, updates]: whether the update goes to the row."""
    return b.equal(b.unsqueeze(positions_below(b, count), axes=[1]), positions)


def _last_updates(b: Builder, positions: Value, count: Dim) -> Value:
    """For each row, the number of the last update that goes there."""
    if positions.is_constant and isinstance(count, int) and count <= max(_SMALL, _FEW * positions.array().size):
        numbers = positions_below(b, positions.shape[0])
        return b.scatter_nd(np.zeros(count, INT32), b.unsqueeze(positions, axes=[1]), numbers)
    if _is_cheap_to_pair(count, positions.shape[0]):
        numbers = b.mul(b.cast(_pairs(b, positions, count), dtype=INT32), positions_below(b, positions.shape[0]))
        return b.flatten(b.reduce_max(numbers, axes=[1]))
    positions, order = sort(b, positions, 0)
    return b.gather(b.cast(order, dtype=INT32), _run_ends_by_scatter(b, positions, count), axis=0)


def _totals(b: Builder, positions: Value, updates: Value, count: Dim, reduction: str) -> Value:
    """For each row, its updates combined."""
    if _is_cheap_to_pair(count, *updates.shape):
        chosen = b.where(
            b.unsqueeze(_pairs(b, positions, count), axes=[2]), updates, _neutral(reduction, updates.dtype)
        )
        return b.squeeze(b.apply(_REDUCE[reduction], chosen, axes=[1])[0], axes=[1])
    positions, order = sort(b, positions, 0)
    column = b.unsqueeze(positions, axes=[1])

    def step(b: Builder, distance: Value, carried: list[Value]) -> list[Value]:
        head, earlier, later = shifted_pairs(b, carried[0], 0, distance)
        same_row = b.equal(*shifted_pairs(b, column, 0, distance)[1:])
        return [b.concat(head, b.where(same_row, b.apply(_COMBINE[reduction], earlier, later)[0], later), axis=0)]

    (running,) = doubling(b, positions.shape[0], [b.gather(updates, order, axis=0)], step)
    run_ends = _run_ends_by_search if reduction == "add" else _run_ends_by_scatter
    return b.gather(running, run_ends(b, positions, count), axis=0)


def _run_ends_by_scatter(b: Builder, positions: Value, count: Dim) -> Value:
    """For each row, where in the sorted positions it last appears; 0 if nowhere."""
    following = slice_axis(b, b.concat(positions, [-1], axis=0), 0, 1)
    ends = b.mul(b.cast(b.not_equal(positions, following), dtype=INT32), positions_below(b, positions.shape[0]))
    zeros = b.broadcast_to(b.value(0, INT32), [dims.maximum(count, 1)])  # the filler needs a row to go to
    return slice_axis(b, b.scatter_nd(zeros, b.unsqueeze(positions, axes=[1]), ends, reduction="add"), 0, None, count)


def _run_ends_by_search(b: Builder, positions: Value, count: Dim) -> Value:
    """The same by bisection, with no scatter at all."""
    rows = positions_below(b, count)

    def halve(b: Builder, _distance: Value, carried: list[Value]) -> list[Value]:
        start, length = carried
        half = b.floor_div(length, 2)
        is_before = b.less_equal(b.gather(positions, b.add(start, half), axis=0), rows)
        return [b.add(start, b.mul(b.cast(is_before, dtype=INT32), half)), b.sub(length, half)]

    start = b.broadcast_to(b.value(0, INT32), [count])
    found, _ = doubling(b, positions.shape[0], [start, b.value(positions.shape[0], INT32)], halve)
    return b.mul(found, b.cast(b.equal(b.gather(positions, found, axis=0), rows), dtype=INT32))
