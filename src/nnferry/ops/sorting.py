"""Selection by order."""

from __future__ import annotations

from typing import cast

import numpy as np

from nnferry.ir import BOOL, INT32, INT64, Array, AxisRule, Builder, Dim, OpName, TensorType, Value, dims, op, require
from nnferry.ops.control import branch, loop
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.loops import scan
from nnferry.ops.movement import along_axis, move_axis, or_fresh, reshape_to
from nnferry.ops.slicing import END, slice_axis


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


@top_k.reference
def _(x: Array, k: Array, *, axis: int, largest: bool) -> list[Array]:
    require(0 <= k <= x.shape[axis], f"cannot take {k} of {x.shape[axis]} values")
    if largest:  # sorting the mirrored axis keeps ties in order, and NaN greatest
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    order = np.take(order, np.arange(int(k)), axis)
    return [np.take_along_axis(x, order, axis), order]


@top_k.expansion
def _top_k_without_kernel(b: Builder, x: Value, k: Value, *, axis: int, largest: bool) -> list[Value]:
    if k.scalar() == 1:
        order = (b.arg_max if largest else b.arg_min)(x, axis=axis)
    else:
        keys = b.where(b.is_nan(x), np.inf, x) if x.is_float else x
        order = b.cast(slice_axis(b, _bitonic_order(b, keys, axis, largest), axis, None, k), dtype=INT64)
    return [b.gather_elements(x, order, axis=axis), order]


def positions_below(b: Builder, size: Dim | Value) -> Value:
    """0 to size - 1 as int32, the one integer type on which every runtime computes."""
    return b.cast(b.range(0, b.cast(size, dtype=INT64), 1), dtype=INT32)


def _bitonic_order(b: Builder, keys: Value, axis: int, descending: bool) -> Value:
    """The stable sorting order, by Batcher's network: n log^2 n time, and linear memory.

    Every exchange puts the better element first, so a partner past the end is skipped and any length works.
    """
    size = keys.shape[axis]
    precedes: OpName = "greater" if descending else "less"
    own = positions_below(b, size)

    def exchange(b: Builder, variables: list[Value]) -> tuple[Value, list[Value]]:
        run, distance, keys, order = variables  # sorted runs of this length are being merged in pairs
        offset = b.mod(own, b.mul(distance, 2))
        mirrored = b.sub(b.sub(b.mul(distance, 2), 1), b.mul(offset, 2))
        shifted = b.where(b.less(offset, distance), distance, b.neg(distance))
        partner = b.add(own, b.where(b.equal(distance, run), mirrored, shifted))
        partner = b.where(b.less(partner, size), partner, own)
        other_keys = b.gather(keys, partner, axis=axis)
        other_order = b.gather(order, partner, axis=axis)
        wins_tie = b.logical_and(b.equal(other_keys, keys), b.less(other_order, order))
        other_wins = b.logical_or(b.apply(precedes, other_keys, keys)[0], wins_tie)
        swaps = b.logical_xor(other_wins, along_axis(b, b.less(partner, own), axis, keys.rank))
        merged = b.equal(distance, 1)
        run = b.where(merged, b.mul(run, 2), run)
        distance = b.where(merged, run, b.floor_div(distance, 2))
        return b.less(run, size), [run, distance, b.where(swaps, other_keys, keys), b.where(swaps, other_order, order)]

    one = b.value(1, INT32)
    order = b.broadcast_to(along_axis(b, own, axis, keys.rank), list(keys.shape))
    return loop(b, b.less(1, size), [one, one, keys, order], exchange)[3]


@op("top_k_any_ties", axis_rule=AxisRule(), index_operands=(1,), evaluate=top_k.evaluate, expand=top_k.expand)
def top_k_any_ties(x: Value, k: Value, *, axis: int, largest: bool = True) -> list[TensorType]:
    """As top_k, but equal values may be chosen and ordered in any way."""
    return cast("list[TensorType]", top_k.type_rule(x, k, axis=axis, largest=largest))


def top_k_with_ties_restored(b: Builder, x: Value, k: Value, *, axis: int, largest: bool) -> list[Value]:
    """top_k through top_k_any_ties, for a target whose kernel is not stable."""
    size = x.shape[axis]
    if k.scalar() == 1:
        return _top_k_without_kernel(b, x, k, axis=axis, largest=largest)

    def smallest(b: Builder, keys: Value) -> Value:
        return b.emit("top_k_any_ties", keys, k, axis=axis, largest=False)[0]

    def restored(b: Builder) -> list[Value]:
        values, found = b.emit("top_k_any_ties", x, k, axis=axis, largest=largest)
        ranks = positions_below(b, values.shape[axis])
        # Of the values that equal the last one taken, the earliest must be the ones taken.
        last = (b.reduce_min if largest else b.reduce_max)(values, axes=[axis])
        earliest = smallest(b, b.where(b.equal(x, last), along_axis(b, positions_below(b, size), axis, x.rank), size))
        better = b.reduce_sum(b.cast(b.not_equal(values, last), dtype=INT32), axes=[axis])
        turn = b.sub(along_axis(b, ranks, axis, x.rank), better)
        tied = b.gather_elements(earliest, b.maximum(turn, 0), axis=axis)
        chosen = b.where(b.less(turn, 0), b.cast(found, dtype=INT32), tied)
        # Then each run of equal values is sorted by position.
        previous = b.gather(values, b.maximum(b.sub(ranks, 1), 0), axis=axis)
        runs = b.mul(b.cumsum(b.cast(b.not_equal(values, previous), dtype=INT32), axis=axis), size)
        return [values, b.cast(b.sub(smallest(b, b.add(runs, chosen)), runs), dtype=INT64)]

    keys_fit = b.less(b.cast(k, dtype=INT64), b.floor_div(END, dims.maximum(size, 1)))
    return branch(b, keys_fit, restored, lambda b: _top_k_without_kernel(b, x, k, axis=axis, largest=largest))


def sort(b: Builder, x: Value, axis: int, *, descending: bool = False) -> tuple[Value, Value]:
    """The sorted values and their int64 positions. Equal values keep their order."""
    keys = b.cast(x, dtype=INT32) if x.dtype == BOOL else x
    values, positions = b.emit("top_k", keys, x.shape[axis], axis=axis, largest=descending)
    return b.cast(values, dtype=x.dtype), positions


def unique(b: Builder, x: Value, axis: int | None = None, *, ascending: bool = True) -> list[Value]:
    """The distinct slices along `axis` (None: of flattened x), ascending or in order of appearance.

    Also gives three int64 vectors: where each first appears, which of them each slice is, and how often each appears.
    """
    if axis is None:
        x = b.flatten(x)
        axis = 0
    count = x.shape[axis]
    slices = move_axis(b, x, axis, 0)
    rows = reshape_to(b, slices, [count, dims.product(slices.shape[1:])])
    order = _row_order(b, rows)
    positions = b.range(0, count, 1)
    rows = b.gather(rows, order, axis=0)
    differs = b.not_equal(rows, b.gather(rows, b.maximum(b.sub(positions, 1), 0), axis=0))
    opens_run = b.logical_or(b.flatten(b.reduce_any(differs, axes=[1])), b.equal(positions, 0))
    starts = b.flatten(b.nonzero(opens_run))
    ends = b.gather(b.concat(starts, [count], axis=0), b.range(1, starts.shape[0] + 1, 1), axis=0)
    first = b.gather(order, starts, axis=0)
    counts = b.sub(ends, starts)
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
