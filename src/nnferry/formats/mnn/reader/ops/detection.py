"""Non-maximum suppression, SSD's prior boxes and detections, and Faster R-CNN's proposals."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import numbers
from nnferry.formats.mnn.reader.operands import Floats, as_int32, first, static_size
from nnferry.formats.mnn.reader.table import reads
from nnferry.frontend.composites.detection import box_corners, prior_sizes, suppress_one_class
from nnferry.frontend.composites.ssd import Detector, detect
from nnferry.frontend.composites.tensorflow.movement import fit_rows
from nnferry.ir import FLOAT32, Array, Builder, Dim, Value, constant, dims, require
from nnferry.ops.movement import reshape_to, stack
from nnferry.ops.slicing import slice_axis
from nnferry.wire.flat_reader import Table

_MOST_PRIORS = 2**24
_NOTHING = float(np.finfo(np.float32).min)


@reads("DetectionOutput", ignores="nmsTopK shareLocation backgroundLable varianceEncodedTarget codeType")
def detection_output(
    b: Builder,
    offsets: Value,
    scores: Value,
    priors: Value,
    first_scores: Value | None,
    first_offsets: Value | None,
    *,
    class_count: int,
    nms_thresholdold: float,
    keep_top_k: int,
    confidence_threshold: float,
    objectness_score: float,
) -> Value:
    """Rows of (label, score, left, top, right, bottom), best first. The last inputs are RefineDet's first stage.

    The runtime reads none of the other parameters: the background is class 0, and offsets are of centres and sizes.
    """
    require(class_count > 1 and keep_top_k > 0 and priors.is_float, "it can keep no detection")
    boxes, variances = (b.gather(b.reshape(priors, [2, -1, 4]), row, axis=0) for row in range(2))
    scores = reshape_to(b, scores, [boxes.shape[0], class_count])
    if first_scores is not None and first_offsets is not None:
        boxes = _decoded(b, boxes, b.mul(reshape_to(b, first_offsets, boxes.shape), variances))
        objectness = slice_axis(b, b.reshape(first_scores, [-1, 2]), 1, 1)
        scores = b.where(b.less(objectness, objectness_score), 0, scores)
    boxes = _decoded(b, boxes, b.mul(reshape_to(b, offsets, boxes.shape), variances))
    by_class = b.transpose(slice_axis(b, scores, 1, 1), perm=(1, 0))
    limits = keep_top_k, nms_thresholdold, confidence_threshold
    chosen = b.nms(b.unsqueeze(boxes, axes=[0]), b.unsqueeze(by_class, axes=[0]), *limits)
    labels, places = (b.gather(chosen, column, axis=1) for column in (1, 2))
    best = b.gather(b.flatten(by_class), b.add(b.mul(labels, boxes.shape[0]), places), axis=0)
    columns = stack(b, [b.cast(b.add(labels, 1), dtype=FLOAT32), best], 1), b.gather(boxes, places, axis=0)
    # Rows of zeros, which sort last, fill the result to its fixed size.
    order = b.emit("top_k", b.pad(best, [0, keep_top_k], _NOTHING), keep_top_k, axis=0)[1]
    rows = b.gather(b.pad(b.concat(*columns, axis=1), [0, 0, keep_top_k, 0]), order, axis=0)
    return b.unsqueeze(rows, axes=[0, 1])


def _decoded(b: Builder, priors: Value, offsets: Value) -> Value:
    low, high = b.emit("split", priors, axis=1, sizes=[2, 2])
    shift, growth = b.emit("split", offsets, axis=1, sizes=[2, 2])
    size = b.sub(high, low)
    center = b.add(b.mul(shift, size), b.mul(b.add(low, high), 0.5))
    half = b.mul(b.mul(b.exp(growth), size), 0.5)
    return box_corners(b, center, half)


@reads("DetectionPostProcess", table="DetectionPostProcessParam")
def detection_postprocess(
    b: Builder,
    offsets: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    detections_per_class: int,
    nms_score_threshold: float,
    iou_threshold: float,
    num_classes: int,
    use_regular_nms: bool,
    center_size_encoding: Floats,
) -> list[Value]:
    require(len(center_size_encoding) == 4, "it needs four scales for its offsets")
    y_scale, x_scale, h_scale, w_scale = center_size_encoding
    options = Detector(
        max_detections=max_detections,
        max_classes_per_detection=max_classes_per_detection,
        num_classes=num_classes,
        nms_score_threshold=nms_score_threshold,
        nms_iou_threshold=iou_threshold,
        y_scale=y_scale,
        x_scale=x_scale,
        h_scale=h_scale,
        w_scale=w_scale,
        detections_per_class=detections_per_class if use_regular_nms else max_detections,
        use_regular_nms=use_regular_nms,
    )
    return detect(b, offsets, scores, anchors, options, nms_score_threshold)


@reads("Proposal", ignores="anchors")
def proposal(
    b: Builder,
    scores: Value,
    offsets: Value,
    image_info: Value,
    *,
    feat_stride: int,
    base_size: int,
    pre_nms_top_n: int,
    after_nms_top_n: int,
    nms_threshold: float,
    min_size: int,
    ratios: Table,
    scales: Table,
) -> list[Value]:
    """Rows of (0, left, top, right, bottom), best first and then zeros, and their scores.

    `image_info` is the image's height, its width and the factor by which it was resized.
    """
    require(scores.rank == offsets.rank == 4 and after_nms_top_n > 0, "it needs two images, and must keep some boxes")
    require(scores.is_float and offsets.is_float and image_info.is_float, "its operands must be floats")
    if static_size(scores.shape[0], "batch size") != 1:
        raise UnsupportedError("a batch of images")
    shapes = _anchor_shapes(base_size, numbers(ratios.float32s), numbers(scales.float32s))
    height, width = scores.shape[2:]
    count = len(shapes) * height * width
    scores = b.gather(reshape_to(b, scores, [2, count]), 1, axis=0)  # the background's come first
    offsets = b.transpose(reshape_to(b, offsets, [len(shapes), 4, height, width]), perm=(0, 2, 3, 1))
    shift, growth = b.emit("split", offsets, axis=3, sizes=[2, 2])
    sizes = shapes.reshape(-1, 1, 1, 2)
    centers = b.add(b.add(b.mul(_grid(b, height, width), float(feat_stride)), base_size / 2), b.mul(shift, sizes))
    boxes = reshape_to(b, box_corners(b, centers, b.mul(b.exp(growth), sizes / 2)), [count, 4])

    image_info = b.flatten(image_info)
    boxes = b.maximum(b.minimum(boxes, b.sub(b.gather(image_info, [1, 0, 1, 0], axis=0), 1)), 0)
    low, high = b.emit("split", boxes, axis=1, sizes=[2, 2])
    shortest = b.add(b.flatten(b.reduce_min(b.sub(high, low), axes=[1])), 1)
    scores = b.where(b.less(shortest, b.mul(b.gather(image_info, 2, axis=0), float(min_size))), _NOTHING, scores)
    if pre_nms_top_n > 0:
        scores, best = b.emit("top_k", scores, dims.minimum(count, pre_nms_top_n), axis=0)
        boxes = b.gather(boxes, best, axis=0)
    kept = suppress_one_class(b, boxes, scores, after_nms_top_n, nms_threshold, _NOTHING)
    columns = b.pad(boxes, [0, 1, 0, 0]), b.unsqueeze(scores, axes=[1])
    return [b.unsqueeze(fit_rows(b, b.gather(x, kept, axis=0), after_nms_top_n), axes=[2, 3]) for x in columns]


def _anchor_shapes(base_size: int, ratios: Floats, scales: Floats) -> Array:
    """Rows of width and height. Both are rounded before they are scaled."""
    require(0 < len(ratios) * len(scales) <= _MOST_PRIORS, "it has no anchors, or too many")
    require(all(0 < number < 1e9 for number in (base_size, *ratios, *scales)), "its anchors' sizes must be positive")
    stretches = np.array(ratios, FLOAT32)
    widths = np.floor(base_size / np.sqrt(stretches) + 0.5)
    unscaled = np.stack([widths, np.floor(widths * stretches + 0.5)], 1)
    shapes: Array = unscaled[:, None] * np.array(scales, FLOAT32)[:, None]
    return shapes.reshape(-1, 2)


def _grid(b: Builder, height: Dim, width: Dim) -> Value:
    """[height, width, 2]: each place's column and row."""
    columns, rows = (b.cast(b.range(0, size, 1), dtype=FLOAT32) for size in (width, height))
    return stack(b, [b.broadcast_to(x, [height, width]) for x in (columns, b.unsqueeze(rows, axes=[1]))], 2)


@reads("NonMaxSuppressionV2")
def suppress(
    b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value | None, lowest: Value | None
) -> Value:
    """With ONNX's shapes it gives rows of (image, class, box), and with TensorFlow's only the boxes."""
    limit = first(b, limit)
    overlap = b.value(0.0) if overlap is None else first(b, overlap)
    lowest = lowest and first(b, lowest)
    if scores.rank > 1:
        return as_int32(b, b.nms(boxes, scores, limit, overlap, lowest))
    return as_int32(b, suppress_one_class(b, boxes, scores, limit, overlap, lowest))


@reads("PriorBox")
def prior_box(
    b: Builder,
    features: Value,
    image: Value | None,
    *,
    min_sizes: Floats,
    max_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    flip: bool,
    clip: bool,
    image_width: int,
    image_height: int,
    step_width: int,
    step_height: int,
    offset: float,
) -> Value:
    """[1, 2, 4 * boxes, 1]: the corners as fractions of the image, then their variances."""
    image = image or features
    require(features.rank == image.rank == 4 and len(variances) >= 4, "it needs two images and four variances")
    height, width, *seen = (static_size(size, "image size") for size in (*features.shape[2:], *image.shape[2:]))
    extent = np.array([image_width if image_width > 0 else seen[1], image_height if image_height > 0 else seen[0]])
    halves = np.array(prior_sizes(min_sizes, max_sizes, aspect_ratios, flip)) / 2
    require(0 < height * width * len(halves) <= _MOST_PRIORS and extent.min() > 0, "it has no boxes, or too many")
    steps = np.where(np.array([step_width, step_height]) > 0, [step_width, step_height], extent / [width, height])
    centers = (np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 1, 2) + offset) * steps
    corners = np.concatenate([(centers - halves) / extent, (centers + halves) / extent], -1).reshape(-1, 4)
    rows = [corners.clip(0, 1) if clip else corners, np.broadcast_to(variances[:4], corners.shape)]
    return constant(np.stack(rows).reshape(1, 2, -1, 1), FLOAT32)
