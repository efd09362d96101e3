"""Non-maximum suppression."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.detection import suppress_one_class
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.composites.tensorflow.movement import fit_rows
from nnferry.frontend.operands import check_rank, integer, number, size_of
from nnferry.ir import INT32, Builder, Value, dims, require
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis

_GONE = -3e38  # below any score


def _kept(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value | None) -> Value:
    check_rank(boxes, 2, "the boxes")
    check_rank(scores, 1, "the scores")
    overlap = b.cast(overlap, dtype=scores.dtype)
    lowest = None if lowest is None or lowest.scalar() == -math.inf else b.cast(lowest, dtype=scores.dtype)
    return b.cast(suppress_one_class(b, boxes, scores, limit, overlap, lowest), dtype=INT32)


def _softly_kept(b: Builder, boxes: Value, scores: Value, limit: Value, lowest: Value, sigma: float) -> list[Value]:
    """Each box that is taken lowers the scores of those that it overlaps. Gives the positions and the final scores."""
    check_rank(boxes, 2, "the boxes")
    check_rank(scores, 1, "the scores")
    check_operands(FLOATS, boxes, scores, lowest)
    if not lowest.is_constant or not lowest.scalar() >= 0:
        b.note("soft non-maximum suppression matches TensorFlow's as long as no score is negative")
    # One more box, which is never taken, keeps the tensors from being empty.
    one, other = b.emit("split", b.pad(boxes, [0, 0, 1, 0]), axis=1, sizes=[2, 2])
    low = b.minimum(one, other)
    high = b.maximum(one, other)
    areas = b.flatten(b.reduce_prod(b.sub(high, low), axes=[1]))
    places = positions(b, one.shape[0])
    floor = b.maximum(lowest, _GONE)

    def take_best(b: Builder, _: Value, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        best = b.cast(b.reshape(b.arg_max(state[0], axis=0), []), dtype=INT32)
        own_low, own_high, area, score = (b.gather(x, best, axis=0) for x in (low, high, areas, state[0]))
        shared = b.flatten(b.reduce_prod(b.relu(b.sub(b.minimum(high, own_high), b.maximum(low, own_low))), axes=[1]))
        overlap = b.div(shared, b.maximum(b.sub(b.add(areas, area), shared), 1e-30))
        lowered = b.mul(state[0], b.exp(b.mul(b.square(overlap), -0.5 / sigma)))
        is_left = b.logical_and(b.not_equal(places, best), b.greater(state[0], floor))
        return b.greater(score, floor), [b.where(is_left, lowered, _GONE)], [best, score]

    indices, found = scan(b, size_of(b, b.maximum(limit, 1)), [b.pad(scores, [0, 1], _GONE)], take_best)[1]
    count = b.minimum(b.reduce_sum(b.cast(b.greater(found, floor), dtype=INT32), axes=[0]), b.cast(limit, dtype=INT32))
    return [slice_axis(b, x, 0, None, count) for x in (indices, found)]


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
    return [fit_rows(b, kept, limit) if pad_to_max_output_size else kept, b.value(kept.shape[0], INT32)]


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
    if (softness := number(sigma, "soft_nms_sigma")) > 0:
        results = _softly_kept(b, boxes, scores, limit, lowest, softness)
    else:
        indices = _kept(b, boxes, scores, limit, overlap, lowest)
        results = [indices, b.gather(scores, indices, axis=0)]
    kept = results[0]
    return [*(fit_rows(b, x, limit) if pad_to_max_output_size else x for x in results), b.value(kept.shape[0], INT32)]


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
    batch, count, classes = scores.shape
    kinds = boxes.shape[2]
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
        # Rows of zeros keep the tensors from being empty, whatever was found.
        is_found = b.less(positions(b, rows.shape[0] + total), rows.shape[0])
        group, member, box = (b.gather(b.pad(rows, [0, 0, total, 0]), column, axis=1) for column in range(3))
        label = b.add(group, member)
        found_scores = b.gather(b.flatten(own_scores), b.add(b.mul(label, count), box), axis=0)
        best = b.emit("top_k", b.where(is_found, found_scores, _GONE), total, axis=0)[1]
        places = b.gather(b.add(b.mul(group, count), box), best, axis=0)
        chosen = b.gather(reshape_to(b, own_boxes, [kinds * count, 4]), places, axis=0)
        valid = dims.minimum(rows.shape[0], total)
        is_valid = b.less(positions(b, total), valid)
        columns = (b.gather(x, best, axis=0) for x in (found_scores, b.cast(label, dtype=scores.dtype)))
        is_valid_row = b.unsqueeze(is_valid, axes=[1])
        if clip_boxes:
            chosen = b.clip(chosen, low=0.0, high=1.0)
        chosen = b.where(is_valid_row, chosen, 0)
        return None, [], [chosen, *(b.where(is_valid, x, 0) for x in columns), b.value(valid, INT32)]

    return scan(b, batch, [], one_image)[1]
