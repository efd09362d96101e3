"""TensorFlow's conventions for reducing along axes and by segments, which TFLite shares."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.frontend.operands import axis_of, size_of
from nnferry.ir import INT32, Builder, DType, OpName, Value, require
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.movement import along_axis, reshape_to


def reduce(b: Builder, op: OpName, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    reduced = b.apply(op, x, axes=axes)[0]
    return reduced if keep_dims else b.squeeze(reduced, axes=axes)


def position_of_extreme(b: Builder, op: OpName, x: Value, axis: Value, dtype: DType) -> Value:
    """`op` is arg_max or arg_min. The axis is dropped."""
    along = axis_of(axis, x.rank)
    if x.dtype.kind == "b":
        x = b.cast(x, dtype=INT32)
    return b.cast(b.squeeze(b.apply(op, x, axis=along)[0], axes=[along]), dtype=dtype)


def reduce_segments(b: Builder, x: Value, ids: Value, count: Value, reduction: str) -> Value:
    """Rows with a negative id are dropped: they bring the neutral value to segment 0."""
    check_operands(NUMBERS, x)
    check_operands(INTEGERS, ids)
    require(ids.rank <= x.rank, f"ids {ids.type} do not fit {x.type}")
    limits = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
    neutral = b.value({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
    rows = reshape_to(b, x, [ids.size, *x.shape[ids.rank :]])
    ids = b.flatten(ids)
    if not ids.is_constant or (ids.array() < 0).any():
        rows = b.where(along_axis(b, b.less(ids, 0), 0, rows.rank), neutral, rows)
        ids = b.maximum(ids, 0)
    start = b.broadcast_to(neutral, [size_of(b, count), *rows.shape[1:]])
    return b.scatter_nd(start, b.unsqueeze(ids, axes=[1]), rows, reduction=reduction)
