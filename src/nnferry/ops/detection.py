"""Post-processing of detected boxes."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import INT32, INT64, Array, Builder, TensorType, Value, dims, op, require
from nnferry.ir.types import same_size
from nnferry.ops.control import loop
from nnferry.ops.elementwise import FLOATS, INTEGERS, check_operands
from nnferry.ops.interpolation import precise
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, slice_axis


@op("nms", index_operands=(2,))
def nms(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value | None = None
) -> TensorType:
    """As ONNX's NonMaxSuppression on corner boxes, with scalar limits: rows of (batch, class, box).

    Boxes are [batch, n, 4], any two opposite corners; scores are [batch, classes, n]. `limit` is for each class.
    """
    check_operands(FLOATS, boxes, scores, iou_threshold, *filter(None, [score_threshold]))
    check_operands(INTEGERS, limit)
    require(boxes.rank == scores.rank == 3, f"cannot pair boxes {boxes.type} with scores {scores.type}")
    require(
        all(v is None or v.rank == 0 for v in (limit, iou_threshold, score_threshold)), "the limits must be scalars"
    )
    same_size(boxes.shape[2], 4, "a box's coordinates")
    same_size(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
    return TensorType(INT64, (dims.fresh(), 3))


@nms.reference
def _(boxes: Array, scores: Array, limit: Array, iou_threshold: Array, score_threshold: Array | None) -> Array:
    boxes = boxes.astype(np.promote_types(boxes.dtype, np.float32))
    chosen: list[tuple[int, int, int]] = []
    for image, kind in np.ndindex(*scores.shape[:2]):
        corners = boxes[image].reshape(-1, 2, 2)
        ranking = scores[image, kind]
        low = corners.min(axis=1)
        high = corners.max(axis=1)
        areas = (high - low).prod(axis=1)
        waiting = np.argsort(-ranking, kind="stable")
        if score_threshold is not None:
            waiting = waiting[ranking[waiting] > score_threshold]
        end = len(chosen) + int(limit)
        while len(waiting) and len(chosen) < end:
            best = waiting[0]
            waiting = waiting[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(high[waiting], high[best]) - np.maximum(low[waiting], low[best])
            shared = np.maximum(sides, 0).prod(axis=1)
            waiting = waiting[~(shared / (areas[waiting] + areas[best] - shared) > max(float(iou_threshold), 0))]
    return np.array(chosen, INT64).reshape(-1, 3)


@nms.expansion
def _(
    b: Builder, boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value | None
) -> Value:
    """A loop over the classes of every image, around one that takes the best box and strikes out its overlaps."""
    batch, classes, count = scores.shape
    if 0 in scores.shape:
        return b.value(np.zeros((0, 3), INT64))
    limit = b.cast(b.minimum(b.cast(limit, dtype=INT64), END), dtype=INT32)
    threshold = b.maximum(precise(b, iou_threshold), 0)
    ranking = reshape_to(b, precise(b, scores), [batch * classes, count])
    if score_threshold is None:
        ranking = b.maximum(ranking, float(np.finfo(np.float32).min))  # -inf marks a box that is out
    else:
        ranking = b.where(b.greater(ranking, precise(b, score_threshold)), ranking, -math.inf)
    corners = b.transpose(precise(b, boxes), perm=(0, 2, 1))
    if not isinstance(count, int):  # there may be no box, and then no best one
        ranking = b.pad(ranking, [0, 0, 0, 1], -math.inf)
        corners = b.pad(corners, [0, 0, 0, 0, 0, 1])
    one, other = b.emit("split", corners, axis=1, sizes=(2, 2))
    lows = b.minimum(one, other)
    highs = b.maximum(one, other)

    def each_class(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        row, chosen = carried
        image = b.floor_div(row, classes)
        label = b.value([image, b.sub(row, b.mul(image, classes))], INT32)
        low = b.gather(lows, image, axis=0)
        high = b.gather(highs, image, axis=0)
        chosen = _choose(b, low, high, b.gather(ranking, row, axis=0), limit, threshold, label, chosen)
        return b.greater(batch * classes, b.add(row, 1)), [b.add(row, 1), chosen]

    filler = np.zeros((1, 3), INT32)  # runtimes mishandle empty loop variables
    _, chosen = loop(b, b.greater(b.value(batch * classes, INT32), 0), [b.value(0, INT32), filler], each_class)
    return b.cast(slice_axis(b, chosen, 0, 1), dtype=INT64)


def _choose(
    b: Builder, low: Value, high: Value, ranking: Value, limit: Value, threshold: Value, label: Value, chosen: Value
) -> Value:
    """Append one class's rows to `chosen`. The corners are [2, boxes]."""
    areas = _area(b, b.sub(high, low))
    numbers = b.cast(b.range(0, ranking.shape[0], 1), dtype=INT32)

    def look(b: Builder, ranking: Value, room: Value) -> tuple[Value, Value]:
        best = b.cast(b.arg_max(ranking, axis=0), dtype=INT32)
        is_left = b.reshape(b.greater(b.gather(ranking, best, axis=0), -math.inf), [])
        return b.logical_and(is_left, b.greater(room, 0)), best

    def take(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        best, ranking, room, chosen = carried
        sides = b.sub(b.minimum(high, b.gather(high, best, axis=1)), b.maximum(low, b.gather(low, best, axis=1)))
        shared = _area(b, b.relu(sides))
        union = b.sub(b.add(areas, b.gather(areas, best, axis=0)), shared)
        overlaps = b.greater(b.div(shared, b.maximum(union, float(np.finfo(np.float32).tiny))), threshold)
        ranking = b.where(b.logical_or(overlaps, b.equal(numbers, best)), -math.inf, ranking)
        chosen = b.concat(chosen, b.reshape(b.concat(label, best, axis=0), [1, 3]), axis=0)
        room = b.sub(room, 1)
        proceed, best = look(b, ranking, room)
        return proceed, [best, ranking, room, chosen]

    proceed, best = look(b, ranking, limit)
    return loop(b, proceed, [best, ranking, limit, chosen], take)[-1]


def _area(b: Builder, sides: Value) -> Value:
    return b.mul(b.gather(sides, 0, axis=0), b.gather(sides, 1, axis=0))
