"""SSD's prior boxes and detections."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import reads
from nnferry.frontend.composites.detection import box_corners, prior_sizes
from nnferry.ir import FLOAT32, INT64, Builder, Value, require
from nnferry.ops.movement import move_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis
from nnferry.ops.sorting import sort
from nnferry.wire.proto_schema import Message

_UNCHOSEN = float(np.finfo(np.float32).min)


@reads("PriorBox", param="prior_box_param")
def prior_box(
    b: Builder,
    features: Value,
    image: Value,
    *,
    min_size: Sequence[float],
    max_size: Sequence[float],
    aspect_ratio: Sequence[float],
    variance: Sequence[float],
    flip: bool,
    clip: bool,
    offset: float,
    img_size: int,
    img_h: int,
    img_w: int,
    step: float,
    step_h: float,
    step_w: float,
) -> Value:
    """[1, 2, 4 * boxes]: the corners as fractions of the image, then their variances."""
    require(features.rank == image.rank == 4 and len(variance) in (0, 1, 4), "it needs rank 4, and 1 or 4 variances")
    height, width = features.shape[2:]
    extent = b.value([img_w or img_size or image.shape[3], img_h or img_size or image.shape[2]], FLOAT32)
    given = [step_w or step, step_h or step]
    spacing = given if all(given) else b.div(extent, [width, height])
    columns, rows = (b.cast(b.range(0, count, 1), dtype=FLOAT32) for count in (width, height))
    places = stack(b, [b.broadcast_to(line, [height, width]) for line in (columns, b.unsqueeze(rows, axes=[1]))], 2)
    centers = reshape_to(b, b.mul(b.add(places, offset), spacing), [height * width, 1, 1, 2])
    halves = np.array(prior_sizes(min_size, max_size, aspect_ratio, flip), FLOAT32)[:, None] / 2
    corners = b.reshape(b.div(b.add(centers, np.concatenate([-halves, halves], 1)), extent), [-1, 4])
    corners = b.clip(corners, low=0.0, high=1.0) if clip else corners
    variances = b.broadcast_to(list(variance) or [0.1], list(corners.shape))
    return b.reshape(b.concat(corners, variances, axis=0), [1, 2, -1])


def _halves(b: Builder, boxes: Value) -> list[Value]:
    return b.emit("split", boxes, axis=-1, sizes=(2, 2))


def _decoded(b: Builder, offsets: Value, priors: Value, code_type: str) -> Value:
    low, high = _halves(b, priors)
    size = b.sub(high, low)
    if code_type != "CENTER_SIZE":
        return b.add(priors, offsets if code_type == "CORNER" else b.mul(offsets, b.concat(size, size, axis=-1)))
    shift, growth = _halves(b, offsets)
    center = b.add(b.mul(shift, size), b.mul(b.add(low, high), 0.5))
    half = b.mul(b.exp(growth), b.mul(size, 0.5))
    return box_corners(b, center, half)


def _survivors(b: Builder, boxes: Value, scores: Value, limit: int, overlap: float, threshold: float | None) -> Value:
    """Flat scores [rows, n], in which each box that suppression strikes out has the lowest score."""
    low, high = _halves(b, boxes)
    boxes = b.concat(low, b.maximum(low, high), axis=-1)  # to Caffe, an inverted box has no area
    chosen = b.nms(boxes, b.unsqueeze(scores, axes=[1]), limit, overlap, threshold)
    # A spare place at the end keeps the list from being empty.
    places = b.concat(b.reduce_sum(b.mul(chosen, [scores.shape[1], 0, 1]), axes=[1]), [[scores.size]], axis=0)
    marks = b.scatter_nd(b.broadcast_to(0.0, [scores.size + 1]), places, b.broadcast_to(1.0, [places.shape[0]]))
    return b.where(b.greater(slice_axis(b, marks, 0, 0, -1), 0), b.flatten(scores), _UNCHOSEN)


@reads("DetectionOutput", param="detection_output_param")
def detection_output(
    b: Builder,
    locations: Value,
    confidences: Value,
    priors: Value,
    *,
    num_classes: int,
    share_location: bool,
    background_label_id: int,
    nms_param: Message,
    code_type: str,
    keep_top_k: int,
    variance_encoded_in_target: bool,
    clip: bool,
    normalized_bbox: bool,
    confidence_threshold: float | None = None,
) -> Value:
    """Rows of (image, label, score, left, top, right, bottom), by image and falling score.

    That order is OpenCV's, as is the fixed shape: rows of zeros fill it to `keep_top_k` for each image.
    """
    if nms_param.eta != 1 or not normalized_bbox:
        raise UnsupportedError("adaptive suppression (eta) and boxes in pixels are not supported")
    if not (locations.type.is_static and priors.type.is_static):
        raise UnsupportedError("it needs static shapes; pin them with --input")
    require(
        locations.rank and priors.rank >= 2 and priors.size != 0, f"it cannot decode {locations.type} by {priors.type}"
    )
    batch = locations.type.static_shape[0]
    count = math.prod(priors.type.static_shape[1:]) // 8
    require(batch and count, f"it has no boxes to decode in {locations.type} and {priors.type}")
    confidences = b.reshape(confidences, [batch, count, num_classes])
    labels = [label for label in range(num_classes) if label != background_label_id]
    require(labels and keep_top_k != 0, "it can keep no detection")

    priors = b.reshape(slice_axis(b, priors, 0, 0, 1), [2, count, 1, 4])
    corners, variances = b.emit("split", priors, axis=0, sizes=(1, 1))
    offsets = b.reshape(locations, [batch, count, 1 if share_location else num_classes, 4])
    boxes = _decoded(b, offsets if variance_encoded_in_target else b.mul(offsets, variances), corners, code_type)
    boxes = b.clip(boxes, low=0.0, high=1.0) if clip else boxes

    # One row for each class of each image, holding its best candidates in falling order.
    best = min(nms_param.top_k, count) if nms_param.top_k > 0 else count
    scores = b.reshape(b.gather(move_axis(b, confidences, 2, 1), labels, axis=1), [-1, count])
    scores, order = b.emit("top_k", scores, best, axis=1)
    images, classes = (column.reshape(-1, 1) for column in np.meshgrid(np.arange(batch), labels, indexing="ij"))
    kinds = 1 if share_location else num_classes
    boxes = b.reshape(boxes, [-1, 4])
    first_boxes = images * count * kinds + classes % kinds
    boxes = b.gather(boxes, b.add(b.mul(order, kinds), first_boxes), axis=0)

    per_image = len(labels) * best
    keep = min(keep_top_k, per_image) if keep_top_k > 0 else per_image
    scores = _survivors(b, boxes, scores, keep, nms_param.nms_threshold, confidence_threshold)
    keys = np.repeat(np.hstack([images, classes]).astype(FLOAT32), best, axis=0)
    rows = b.concat(keys, b.reshape(scores, [-1, 1]), b.reshape(boxes, [-1, 4]), axis=1)
    kept = _best_rows(b, rows, b.reshape(scores, [batch, per_image]), keep)
    return b.unsqueeze(b.pad(kept, [0, 0, batch * max(keep_top_k - keep, 0), 0]), axes=[0, 1])


def _best_rows(b: Builder, rows: Value, scores: Value, keep: int) -> Value:
    """The rows of each image's best surviving scores, and after those of all images, rows of zeros."""
    batch, per_image = scores.type.static_shape
    top, places = b.emit("top_k", scores, keep, axis=1)
    is_empty = b.flatten(b.less_equal(top, _UNCHOSEN))
    places = b.flatten(b.add(places, np.arange(batch, dtype=INT64)[:, None] * per_image))
    places = b.where(is_empty, batch * per_image, places)
    if batch > 1:
        places = b.gather(places, sort(b, is_empty, 0)[1], axis=0)
    return b.gather(b.pad(rows, [0, 0, 1, 0]), places, axis=0)
