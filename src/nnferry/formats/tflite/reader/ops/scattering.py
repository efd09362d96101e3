"""Writing elements by index."""

from __future__ import annotations

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.operands import check_rank, scalar, shape_of
from nnferry.ir import INT32, Builder, Dim, Value, dims, require
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import slice_axis


@reads("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """A start is clamped so that the update fits."""
    check_rank(update, x.rank, "the update")
    places = {}
    for axis, start in enumerate(forms.entries(b, starts, "the starts", x.rank)):
        room = x.shape[axis] - update.shape[axis]
        require(not dims.surely_le(room, -1), f"the update {update.type} does not fit {x.type}")
        if room != 0:
            places[axis] = b.minimum(b.maximum(b.cast(b.value(start), dtype=INT32), 0), room)
    if update.size == 0:
        return x
    is_known = all(start.is_constant for start in places.values()) and x.type.is_static and update.type.is_static
    return _spliced(b, x, update, places) if is_known else _overlaid(b, x, update, places)


def _spliced(b: Builder, x: Value, update: Value, places: dict[int, Value]) -> Value:
    if not places:
        return update
    (axis, place), *others = places.items()
    start: Dim = place.scalar()
    end = start + update.shape[axis]
    middle = _spliced(b, slice_axis(b, x, axis, start, end), update, dict(others))
    parts = slice_axis(b, x, axis, None, start), middle, slice_axis(b, x, axis, end)
    return b.concat(*(part for part in parts if part.shape[axis] != 0), axis=axis)


def _overlaid(b: Builder, x: Value, update: Value, places: dict[int, Value]) -> Value:
    """Stretch the update to x's shape and choose, so that no size depends on the starts."""
    is_inside = None
    for axis, start in places.items():
        length = update.shape[axis]
        sources = b.sub(positions(b, x.shape[axis]), start)
        within = along_axis(b, b.logical_and(b.greater_equal(sources, 0), b.less(sources, length)), axis, x.rank)
        is_inside = within if is_inside is None else b.logical_and(is_inside, within)
        if not isinstance(length, int):  # it may be empty, and then there is nothing to gather
            update = b.pad(update, [*[0] * x.rank, *(1 if other == axis else 0 for other in range(x.rank))])
        if length != 1:
            update = b.gather(update, b.minimum(b.maximum(sources, 0), update.shape[axis] - 1), axis=axis)
    return update if is_inside is None else b.where(is_inside, update, x)


@reads("SCATTER_ND")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.broadcast_to(b.value(0, updates.dtype), shape_of(shape))
    if updates.dtype.kind != "b":
        return b.scatter_nd(zeros, indices, updates, reduction="add")
    counts = b.scatter_nd(b.cast(zeros, dtype=INT32), indices, b.cast(updates, dtype=INT32), reduction="add")
    return b.greater(counts, 0)


@reads("SPARSE_TO_DENSE", ignores="validate_indices")
def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    return movement.sparse_to_dense(b, indices, shape_of(shape), values, scalar(b, default))
