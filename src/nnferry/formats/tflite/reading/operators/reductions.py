"""Reductions, running totals, segments and selection by order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.formats.tflite.reading.registry import Site, reads
from nnferry.ir import INT32, Builder, Value, require
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.ops.operands import axes_of, axis_of, check_rank, scalar, size_of


def _reduction(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        listed = axes_of(axes, x.rank) if x.rank else []
        reduced = b.emit(op, x, axes=listed)[0]
        return reduced if keep_dims else b.squeeze(reduced, axes=listed)

    return read


for _name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"):
    reads(_name, options="Reducer")(_reduction(f"reduce_{_name.removeprefix('REDUCE_').lower()}"))


def _position(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, axis: Value, *, node: Site) -> Value:
        along, x = axis_of(axis, x.rank), b.cast(x, dtype=INT32) if x.dtype.kind == "b" else x
        return b.cast(b.squeeze(b.emit(op, x, axis=along)[0], axes=[along]), dtype=node.dtype())

    return read


reads("ARG_MAX", ignores="output_type")(_position("arg_max"))
reads("ARG_MIN", ignores="output_type")(_position("arg_min"))


@reads("CUMSUM")
def cumsum(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return b.cumsum(x, axis=axis_of(axis, x.rank), exclusive=exclusive, reverse=reverse)


@reads("TOPK_V2", numbers="copies")
def top_k(b: Builder, x: Value, k: Value, *, node: Site) -> list[Value]:
    values, indices = b.emit("top_k", x, scalar(b, k), axis=-1)
    return [values, b.cast(indices, dtype=node.dtype(1))]


def _segments(reduction: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, ids: Value, count: Value) -> Value:
        """Rows with a negative id are dropped: they bring the neutral value to segment 0."""
        check_operands(NUMBERS, x)
        check_operands(INTEGERS, ids)
        require(ids.rank <= x.rank, f"ids {ids.type} do not fit {x.type}")
        limits = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
        neutral = b.value({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
        rows, ids = reshape_to(b, x, [ids.size, *x.shape[ids.rank :]]), b.flatten(ids)
        if not ids.is_constant or (ids.array() < 0).any():
            rows, ids = b.where(along_axis(b, b.less(ids, 0), 0, rows.rank), neutral, rows), b.maximum(ids, 0)
        start = b.broadcast_to(neutral, [size_of(b, count), *rows.shape[1:]])
        return b.scatter_nd(start, b.unsqueeze(ids, axes=[1]), rows, reduction=reduction)

    return read


for _name, _combine in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    reads(f"UNSORTED_SEGMENT_{_name}")(_segments(_combine))


@reads("SEGMENT_SUM")
def segment_sum(b: Builder, x: Value, ids: Value) -> Value:
    check_rank(ids, 1, "the ids")
    return _segments("add")(b, x, ids, b.add(b.reduce_max(ids, axes=[0]), 1))
