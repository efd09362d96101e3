"""Non-maximum suppression."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.operators.operands import check_rank, integer, number
from nnferry.formats.tensorflow.operators.table import reads
from nnferry.ir import INT32, Builder, Operand, Value, dims, require
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis
from nnferry.ops.tensorflow_forms import positions


def _filled(b: Builder, x: Value, length: Operand, fill: Operand = None) -> Value:
    """Cut or padded to this many rows. Padding first keeps the size static where the length is."""
    padded = b.pad(x, [*[0] * x.rank, length, *[0] * (x.rank - 1)], fill)
    return slice_axis(b, padded, 0, None, length)


def _kept(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value | None) -> Value:
    check_rank(boxes, 2, "the boxes")
    check_rank(scores, 1, "the scores")
    overlap = b.cast(overlap, dtype=scores.dtype)
    lowest = None if lowest is None or lowest.scalar() == -math.inf else b.cast(lowest, dtype=scores.dtype)
    rows = b.nms(b.unsqueeze(boxes, axes=[0]), b.unsqueeze(scores, axes=[0, 1]), limit, overlap, lowest)
    return b.cast(b.gather(rows, 2, axis=1), dtype=INT32)


@reads("NonMaxSuppression")
def suppress(b: Builder, boxes: Value, scores: Value, limit: Value, *, iou_threshold: float = 0.5) -> Value:
    return _kept(b, boxes, scores, limit, b.value(iou_threshold), None)


@reads("NonMaxSuppressionV2", "NonMaxSuppressionV3")
@reads("NonMaxSuppressionV4", results="selected_indices valid_outputs")
def suppress_v4(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    lowest: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    kept = _kept(b, boxes, scores, limit, overlap, lowest)
    return [_filled(b, kept, limit) if pad_to_max_output_size else kept, b.value(kept.shape[0], INT32)]


@reads("NonMaxSuppressionV5", results="selected_indices selected_scores valid_outputs")
def suppress_v5(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    lowest: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    if number(sigma, "soft_nms_sigma") != 0:
        raise UnsupportedError("soft non-maximum suppression")
    kept = _kept(b, boxes, scores, limit, overlap, lowest)
    results = [kept, b.gather(scores, kept, axis=0)]
    return [*(_filled(b, x, limit) if pad_to_max_output_size else x for x in results), b.value(kept.shape[0], INT32)]


@reads("CombinedNonMaxSuppression", results="nmsed_boxes nmsed_scores nmsed_classes valid_detections")
def suppress_combined(
    b: Builder,
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    overlap: Value,
    lowest: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Boxes are [batch, n, 1 or classes, 4] and scores [batch, n, classes]. Each image's best come first."""
    check_rank(boxes, 4, "the boxes")
    check_rank(scores, 3, "the scores")
    (batch, count, classes), kinds = scores.shape, boxes.shape[2]
    if not isinstance(classes, int) or not isinstance(kinds, int):
        raise UnsupportedError("combined suppression over a dynamic number of classes")
    require(kinds in (1, classes) and classes > 0, f"boxes {boxes.type} do not go with scores {scores.type}")
    total = integer(total_limit, "a number of detections")
    total = min(total, integer(class_limit, "a number of detections") * classes) if pad_per_class else total

    def one_image(b: Builder, image: Value, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        own_boxes = b.transpose(b.gather(boxes, image, axis=0), perm=(1, 0, 2))
        own_scores = b.transpose(b.gather(scores, image, axis=0), perm=(1, 0))
        grouped = reshape_to(b, own_scores, [kinds, classes // kinds, count])
        rows = b.cast(b.nms(own_boxes, grouped, class_limit, overlap, lowest), dtype=INT32)
        # Rows of zeros keep every tensor filled, whatever was found.
        is_found = b.less(positions(b, rows.shape[0] + total), rows.shape[0])
        group, member, box = (b.gather(b.pad(rows, [0, 0, total, 0]), column, axis=1) for column in range(3))
        label = b.add(group, member)
        found_scores = b.gather(b.flatten(own_scores), b.add(b.mul(label, count), box), axis=0)
        best = b.emit("top_k", b.where(is_found, found_scores, -3e38), total, axis=0)[1]
        places = b.gather(b.add(b.mul(group, count), box), best, axis=0)
        chosen = b.gather(reshape_to(b, own_boxes, [kinds * count, 4]), places, axis=0)
        valid = dims.minimum(rows.shape[0], total)
        is_valid = b.less(positions(b, total), valid)
        columns = (b.gather(x, best, axis=0) for x in (found_scores, b.cast(label, dtype=scores.dtype)))
        chosen = b.where(
            b.unsqueeze(is_valid, axes=[1]), b.clip(chosen, low=0.0, high=1.0) if clip_boxes else chosen, 0
        )
        return None, [], [chosen, *(b.where(is_valid, x, 0) for x in columns), b.value(valid, INT32)]

    return scan(b, batch, [], one_image)[1]
