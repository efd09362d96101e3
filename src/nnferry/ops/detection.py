"""Post-processing of detected boxes."""

from __future__ import annotations

from nnferry.ir import INT64, TensorType, Value, dims, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, check_operands


@op("nms", index_operands=(2,))
def nms(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value | None = None
) -> TensorType:
    """As ONNX's NonMaxSuppression on corner boxes, with scalar limits: rows of (batch, class, box).

    Boxes are [batch, n, 4], any two opposite corners; scores are [batch, classes, n]. `limit` is for each class.
    """
    check_operands(FLOATS, boxes, scores, iou_threshold, *filter(None, [score_threshold]))
    require(boxes.rank == scores.rank == 3, f"cannot pair boxes {boxes.type} with scores {scores.type}")
    require(
        all(v is None or v.rank == 0 for v in (limit, iou_threshold, score_threshold)), "the limits must be scalars"
    )
    same_size(boxes.shape[2], 4, "a box's coordinates")
    same_size(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
    return TensorType(INT64, (dims.fresh(), 3))
