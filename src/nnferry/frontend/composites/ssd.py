"""SSD's post-processing, as TensorFlow's object detection models end. Unused rows of its results are zeros."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.frontend.composites.detection import box_corners
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.composites.tensorflow.movement import fit_rows
from nnferry.frontend.operands import check_rank
from nnferry.ir import FLOAT32, INT32, Builder, Dim, Operand, Value, dims, require
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import slice_axis

_MAX_DETECTIONS = 1 << 20


@dataclass(frozen=True)
class Detector:
    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False


@dataclass(frozen=True)
class _Chosen:
    """Vectors of a fixed length, whose first `count * rows_each` entries are detections."""

    places: Value
    classes: Value
    scores: Value
    count: Dim
    rows_each: int = 1


def detect(
    b: Builder, offsets: Value, scores: Value, anchors: Value, options: Detector, lowest: Operand
) -> list[Value]:
    """Gives the boxes as (top, left, bottom, right), their classes, their scores and their number, all as floats.

    A score must exceed `lowest`, since runtimes differ on one that equals the options' threshold.
    """
    total = options.max_detections * options.max_classes_per_detection
    counts = options.max_detections, options.num_classes, options.detections_per_class, total
    require(0 < min(counts) <= max(counts) <= _MAX_DETECTIONS, "its numbers of detections or classes are out of range")
    check_rank(offsets, 3, "the box encodings")
    check_rank(scores, 3, "the class scores")
    check_rank(anchors, 2, "the anchors")
    background = scores.shape[2] - options.num_classes
    require(background in (0, 1), f"scores {scores.type} do not fit {options.num_classes} classes")
    boxes = _decode(b, b.squeeze(offsets, axes=[0]), anchors, options)
    scores = slice_axis(b, b.squeeze(scores, axes=[0]), 1, background)
    choose = _best_of_each_class if options.use_regular_nms else _best_of_each_box
    chosen = choose(b, boxes, scores, options, lowest)
    is_used = b.less(positions(b, chosen.places.shape[0]), chosen.count * chosen.rows_each)
    columns = b.gather(boxes, chosen.places, axis=0), b.cast(chosen.classes, dtype=FLOAT32), chosen.scores
    masked = (b.where(along_axis(b, is_used, 0, x.rank), x, 0) for x in columns)
    return [*(b.unsqueeze(fit_rows(b, x, total), axes=[0]) for x in masked), b.value([chosen.count], FLOAT32)]


def _decode(b: Builder, offsets: Value, anchors: Value, options: Detector) -> Value:
    """Anchors and offsets are (y, x, height, width). Keypoints may follow an offset's four numbers."""
    scales = [options.y_scale, options.x_scale, options.h_scale, options.w_scale]
    require(offsets.is_float and all(scales), "it needs float offsets and scales other than 0")
    shift, growth = b.emit("split", b.div(slice_axis(b, offsets, 1, None, 4), scales), axis=1, sizes=(2, 2))
    anchor_centers, anchor_sizes = b.emit("split", anchors, axis=1, sizes=(2, 2))
    centers = b.add(b.mul(shift, anchor_sizes), anchor_centers)
    halves = b.mul(b.exp(growth), b.mul(anchor_sizes, 0.5))
    return box_corners(b, centers, halves)


def _survivors(
    b: Builder, boxes: Value, scores: Value, limit: int, overlap: float, lowest: Operand
) -> tuple[Value, Value]:
    """The class and the box of each, for scores [classes, boxes]."""
    rows = b.nms(b.unsqueeze(boxes, axes=[0]), b.unsqueeze(scores, axes=[0]), limit, overlap, lowest)
    rows = b.cast(rows, dtype=INT32)
    return b.gather(rows, 1, axis=1), b.gather(rows, 2, axis=1)


def _best_of_each_box(b: Builder, boxes: Value, scores: Value, options: Detector, lowest: Operand) -> _Chosen:
    """Boxes compete with their highest score, whatever its class. Each survivor has a row for each of its best."""
    best = b.transpose(b.reduce_max(scores, axes=[1]), perm=(1, 0))
    _, places = _survivors(b, boxes, best, options.max_detections, options.nms_iou_threshold, lowest)
    width = options.max_classes_per_detection
    if width > options.num_classes:
        raise UnsupportedError("more classes for each detection than there are")
    count = places.shape[0]
    places = fit_rows(b, places, options.max_detections)
    found, classes = b.emit("top_k", b.gather(scores, places, axis=0), width, axis=1)
    repeated = b.tile(b.unsqueeze(places, axes=[1]), [1, width])
    return _Chosen(b.flatten(repeated), b.flatten(classes), b.flatten(found), count, width)


def _best_of_each_class(b: Builder, boxes: Value, scores: Value, options: Detector, lowest: Operand) -> _Chosen:
    """Each class is suppressed alone, and the best of all survivors are kept."""
    limit = options.max_detections
    by_class = b.transpose(scores, perm=(1, 0))
    each = min(options.detections_per_class, limit)
    classes, places = _survivors(b, boxes, by_class, each, options.nms_iou_threshold, lowest)
    count = places.shape[0]
    classes, places = (b.pad(x, [0, limit]) for x in (classes, places))
    found = b.gather(b.flatten(by_class), b.add(b.mul(classes, scores.shape[0]), places), axis=0)
    ranking = b.where(b.less(positions(b, count + limit), count), found, float(np.finfo(FLOAT32).min))
    found, order = b.emit("top_k", ranking, limit, axis=0)
    return _Chosen(b.gather(places, order, axis=0), b.gather(classes, order, axis=0), found, dims.minimum(count, limit))
