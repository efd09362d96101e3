"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnferry.formats.onnx.reader.operands import axis_in, constant_int, constant_ints
from nnferry.formats.onnx.reader.ops.norms import stashed
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import BOOL, FLOAT32, Builder, OpName, Value
from nnferry.ops import loops
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import flip

Reduction = Callable[[Builder, Value, list[int]], Value]


def _in_floats(reduction: Reduction) -> Reduction:
    """Integers and half precision would overflow before the root or logarithm."""

    def reduce(b: Builder, x: Value, axes: list[int]) -> Value:
        return b.cast(reduction(b, stashed(b, x) if x.is_float else b.cast(x, dtype=FLOAT32), axes), dtype=x.dtype)

    return reduce


def _log_sum_exp(b: Builder, x: Value, axes: list[int]) -> Value:
    peak = b.reduce_max(x, axes=axes)
    shift = b.where(b.less(b.abs(peak), math.inf), peak, 0)
    return b.add(b.log(b.reduce_sum(b.exp(b.sub(x, shift)), axes=axes)), shift)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda b, x, axes: b.reduce_sum(b.abs(x), axes=axes),
    "ReduceL2": _in_floats(lambda b, x, axes: b.sqrt(b.reduce_sum(b.square(x), axes=axes))),
    "ReduceLogSum": _in_floats(lambda b, x, axes: b.log(b.reduce_sum(x, axes=axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": lambda b, x, axes: (b.reduce_any if x.dtype == BOOL else b.reduce_max)(x, axes=axes),
    "ReduceMean": lambda b, x, axes: b.reduce_mean(x, axes=axes),
    "ReduceMin": lambda b, x, axes: (b.reduce_all if x.dtype == BOOL else b.reduce_min)(x, axes=axes),
    "ReduceProd": lambda b, x, axes: b.reduce_prod(x, axes=axes),
    "ReduceSum": lambda b, x, axes: b.reduce_sum(x, axes=axes),
    "ReduceSumSquare": lambda b, x, axes: b.reduce_sum(b.square(x), axes=axes),
}


@reads("ReduceSum", inputs_since=13)
@reads(*(_REDUCTIONS.keys() - {"ReduceSum"}), inputs_since=18)
def reduce(
    b: Builder, x: Value, axes: Value | None, *, ctx: NodeContext, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    """With no axis to reduce, the elementwise steps (a square, a logarithm) still apply."""
    given = [] if axes is None else constant_ints(axes, "the axes")
    listed = sorted({axis_in(axis, x.rank) for axis in given})
    if not listed and not noop_with_empty_axes:
        listed = list(range(x.rank))
    reduced = _REDUCTIONS[ctx.op_type](b, x, listed)
    return reduced if keepdims else b.squeeze(reduced, axes=listed)


@reads("ArgMax", "ArgMin")
def position_of_extreme(
    b: Builder, x: Value, *, ctx: NodeContext, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_in(axis, x.rank)
    find = b.arg_max if ctx.op_type == "ArgMax" else b.arg_min
    if select_last_index:
        flipped = flip(b, x, [axis])
        found = b.sub(x.shape[axis] - 1, find(flipped, axis=axis))
    else:
        found = find(x, axis=axis)
    return found if keepdims else b.squeeze(found, axes=[axis])


@reads("CumSum", "CumProd")
def running_total(
    b: Builder, x: Value, axis: Value, *, ctx: NodeContext, exclusive: int = 0, reverse: int = 0
) -> list[Value]:
    along = axis_in(constant_int(axis, "the axis"), x.rank)
    op: OpName = "cumsum" if ctx.op_type == "CumSum" else "cumprod"
    return b.apply(op, x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse))


@reads("LogCumSumExp")
def log_cumsum_exp(b: Builder, x: Value, *, axis: int = 0) -> Value:
    """Prefixes double in length, and each pair is summed about its own peak, so nothing underflows."""
    axis = axis_in(axis, x.rank)

    def extend(b: Builder, distance: Value, prefixes: list[Value]) -> list[Value]:
        own = prefixes[0]
        sources = b.sub(b.range(0, x.shape[axis], 1), distance)
        earlier = b.gather(own, b.maximum(sources, 0), axis=axis)
        gap = b.where(b.equal(own, earlier), 0, b.abs(b.sub(own, earlier)))
        joined = b.add(b.maximum(own, earlier), b.log1p(b.exp(b.neg(gap))))
        return [b.where(along_axis(b, b.less(sources, 0), axis, x.rank), own, joined)]

    return b.cast(loops.doubling(b, x.shape[axis], [stashed(b, x)], extend)[0], dtype=x.dtype)
