"""Selection by order."""

from __future__ import annotations

import numpy as np

from nnferry.ir import BOOL, INT32, INT64, Array, AxisRule, Builder, TensorType, Value, dims, op, require
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.loops import scan
from nnferry.ops.movement import move_axis, or_fresh, reshape_to


@op("top_k", axis_rule=AxisRule(), index_operands=(1,))
def top_k(x: Value, k: Value, *, axis: int, largest: bool = True) -> list[TensorType]:
    """The k extreme values, sorted, and their positions. Of equal values, the earlier comes first."""
    check_operands(NUMBERS, x)
    check_operands(INTEGERS, k)
    require(k.rank == 0, "k must be a scalar")
    count = or_fresh(k.elements()[0])
    require(not dims.surely_le(x.shape[axis] + 1, count), f"cannot take {count} of {x.shape[axis]} values")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return [x.type.with_shape(shape), TensorType(INT64, shape)]


@top_k.meaning
def _(x: Array, k: Array, *, axis: int, largest: bool) -> list[Array]:
    require(0 <= k <= x.shape[axis], f"cannot take {k} of {x.shape[axis]} values")
    if largest:  # sorting the mirrored axis keeps ties in order, and NaN greatest
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    order = np.take(order, np.arange(k), axis)
    return [np.take_along_axis(x, order, axis), order]


def sort(b: Builder, x: Value, axis: int, *, descending: bool = False) -> tuple[Value, Value]:
    """The sorted values and their int64 positions. Equal values keep their order."""
    keys = b.cast(x, dtype=INT32) if x.dtype == BOOL else x
    values, positions = b.emit("top_k", keys, x.shape[axis], axis=axis, largest=descending)
    return b.cast(values, dtype=x.dtype), positions


def unique(b: Builder, x: Value, axis: int | None = None, *, ascending: bool = True) -> list[Value]:
    """The distinct slices along `axis` (None: of flattened x), ascending or in order of appearance.

    Also gives three int64 vectors: where each first appears, which of them each slice is, and how often each appears.
    """
    x, axis = (b.flatten(x), 0) if axis is None else (x, axis)
    count = x.shape[axis]
    slices = move_axis(b, x, axis, 0)
    rows = reshape_to(b, slices, [count, dims.product(slices.shape[1:])])
    order, positions = _row_order(b, rows), b.range(0, count, 1)
    rows = b.gather(rows, order, axis=0)
    differs = b.not_equal(rows, b.gather(rows, b.maximum(b.sub(positions, 1), 0), axis=0))
    opens_run = b.logical_or(b.flatten(b.reduce_any(differs, axes=[1])), b.equal(positions, 0))
    starts = b.flatten(b.nonzero(opens_run))
    ends = b.gather(b.concat(starts, [count], axis=0), b.range(1, starts.shape[0] + 1, 1), axis=0)
    first, counts = b.gather(order, starts, axis=0), b.sub(ends, starts)
    runs = b.sub(b.cumsum(b.cast(opens_run, dtype=INT64), axis=0), 1)
    which = b.gather(runs, sort(b, order, 0)[1], axis=0)
    if not ascending:
        first, by_appearance = sort(b, first, 0)
        counts = b.gather(counts, by_appearance, axis=0)
        which = b.gather(sort(b, by_appearance, 0)[1], which, axis=0)
    return [b.gather(x, first, axis=axis), first, which, counts]


def _row_order(b: Builder, rows: Value) -> Value:
    """The positions of a matrix's rows in dictionary order: one stable sort for each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return sort(b, b.flatten(rows), 0)[1]

    def by_column(b: Builder, index: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        column = b.gather(b.gather(rows, b.sub(width - 1, index), axis=1), carried[0], axis=0)
        return None, [b.gather(carried[0], sort(b, column, 0)[1], axis=0)], []

    (order,), _ = scan(b, width, [b.range(0, count, 1)], by_column)
    return order
