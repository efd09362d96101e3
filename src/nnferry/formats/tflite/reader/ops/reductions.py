"""Reductions, running totals and segments."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow.reductions import position_of_extreme, reduce, reduce_segments
from nnferry.frontend.operands import axes_of, axis_of, check_rank
from nnferry.ir import Builder, OpName, Value


def _reduction(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        return reduce(b, op, x, axes_of(axes, x.rank) if x.rank else [], keep_dims)

    return read


reads("SUM", options="Reducer")(_reduction("reduce_sum"))
reads("MEAN", options="Reducer")(_reduction("reduce_mean"))
reads("REDUCE_PROD", options="Reducer")(_reduction("reduce_prod"))
reads("REDUCE_MAX", options="Reducer")(_reduction("reduce_max"))
reads("REDUCE_MIN", options="Reducer")(_reduction("reduce_min"))
reads("REDUCE_ANY", options="Reducer")(_reduction("reduce_any"))
reads("REDUCE_ALL", options="Reducer")(_reduction("reduce_all"))


def _position(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, ctx: NodeContext) -> Value:
        return position_of_extreme(b, op, x, axis, ctx.dtype())

    return read


reads("ARG_MAX", ignores="output_type")(_position("arg_max"))
reads("ARG_MIN", ignores="output_type")(_position("arg_min"))


@reads("CUMSUM")
def cumsum(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return b.cumsum(x, axis=axis_of(axis, x.rank), exclusive=exclusive, reverse=reverse)


def _segments(reduction: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, ids: Value, count: Value) -> Value:
        return reduce_segments(b, x, ids, count, reduction)

    return read


for _name, _combine in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    reads(f"UNSORTED_SEGMENT_{_name}")(_segments(_combine))


@reads("SEGMENT_SUM")
def segment_sum(b: Builder, x: Value, ids: Value) -> Value:
    check_rank(ids, 1, "the ids")
    return reduce_segments(b, x, ids, b.add(b.reduce_max(ids, axes=[0]), 1), "add")
