"""Boxes: pooling them, suppressing them, and SSD's anchors."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import Floats, as_int32, first, known_ints, static_size
from nnferry.formats.mnn.reader.ops.activations import round_half_away
from nnferry.formats.mnn.reader.table import channels_first, channels_last, reads
from nnferry.frontend.composites.detection import prior_sizes
from nnferry.ir import FLOAT32, Builder, Value, constant, require
from nnferry.ops.interpolation import sample
from nnferry.ops.movement import along_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis

_MOST_PRIORS = 2**24
_NOTHING = float(np.finfo(np.float32).min)


@reads("ROIAlign", table="RoiParameters", on_images=True)
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value | None,
    *,
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    pool_type: str,
) -> Value:
    if images is None:
        rows = b.reshape(boxes, [-1, 5])
        images, boxes = slice_axis(b, rows, 1, 0, 1), slice_axis(b, rows, 1, 1)
    operands = b.reshape(boxes, [-1, 4]), b.flatten(as_int32(b, images))
    attrs = {"spatial_scale": spatial_scale, "aligned": aligned}
    if pool_type == "AVEPOOL":
        return b.roi_align(
            x, *operands, size=(pooled_height, pooled_width), sampling_ratio=max(sampling_ratio, 0), **attrs
        )
    if sampling_ratio <= 0:
        raise UnsupportedError("the maximum of an adaptive number of samples")
    # The maximum is over interpolated samples, each of which is the average of a bin of its own.
    size = pooled_height * sampling_ratio, pooled_width * sampling_ratio
    samples, window = b.roi_align(x, *operands, size=size, sampling_ratio=1, **attrs), (sampling_ratio,) * 2
    return b.max_pool(samples, kernel=window, strides=window, dilations=(1, 1), pads=(0, 0, 0, 0))


@reads("ROIPooling", table="RoiParameters", ignores="samplingRatio aligned poolType", on_images=True)
def roi_pooling(
    b: Builder, x: Value, boxes: Value, *, pooled_width: int, pooled_height: int, spatial_scale: float
) -> Value:
    """The maximum over each bin's whole pixels, or 0 if it has none. Boxes are (image, left, top, right, bottom)."""
    fits = x.rank == 4 and x.is_float and boxes.is_float and min(pooled_width, pooled_height) > 0
    require(fits and max(pooled_width, pooled_height) < 2**12, f"it cannot pool {x.type} in {boxes.type}")
    images, corners = b.emit("split", b.reshape(boxes, [-1, 5]), axis=1, sizes=[1, 4])
    left, top, right, bottom = b.emit("split", round_half_away(b, b.mul(corners, spatial_scale)), axis=1, sizes=[1] * 4)
    pooled = b.gather(x, b.flatten(as_int32(b, images)), axis=0)
    for start, end, count in ((left, right, pooled_width), (top, bottom, pooled_height)):
        # Each round pools the last axis, and puts its bins ahead of the other spatial axis.
        extent = b.div(b.maximum(b.add(b.sub(end, start), 1), 1), count)
        edges = b.pad(b.cumsum(b.tile(extent, [1, count]), axis=1), [0, 1, 0, 0])
        low, high = b.floor(slice_axis(b, edges, 1, 0, -1)), b.ceil(slice_axis(b, edges, 1, 1))
        low, high = (b.unsqueeze(b.add(start, edge), axes=[1, 3, 4]) for edge in (low, high))
        pixels = b.cast(b.range(0, pooled.shape[3], 1), dtype=FLOAT32)
        is_inside = b.logical_and(b.greater_equal(pixels, low), b.less(pixels, high))
        candidates = b.where(is_inside, b.unsqueeze(pooled, axes=[2]), _NOTHING)
        pooled = b.squeeze(b.reduce_max(candidates, axes=[4]), axes=[4])
    return b.where(b.greater(pooled, _NOTHING), pooled, 0)


@reads("CropAndResize")
def crop_and_resize(
    b: Builder, x: Value, boxes: Value, images: Value, size: Value, *, extrapolation_value: float, method: str
) -> Value:
    """x is channels-last. Boxes are (top, left, bottom, right), from 0 at the first pixel to 1 at the last."""
    counts = known_ints(size, "a size")
    fits = x.rank == 4 and boxes.is_float and len(counts) == 2 and 0 < min(counts) <= max(counts) < 2**16
    require(fits, f"it cannot crop {x.type} to {list(counts)}")
    top, left, bottom, right = b.emit("split", b.reshape(boxes, [-1, 4, 1]), axis=1, sizes=[1] * 4)
    places, is_inside = [], b.value(True)
    for axis, start, end, count in ((1, top, bottom, counts[0]), (2, left, right, counts[1])):
        last, steps = x.shape[axis] - 1, along_axis(b, constant(np.arange(count), FLOAT32), axis, 3)
        if count == 1:
            place = b.mul(b.mul(b.add(start, end), 0.5), last)
        else:
            place = b.add(b.mul(start, last), b.mul(steps, b.div(b.mul(b.sub(end, start), last), count - 1)))
        is_inside = b.logical_and(is_inside, b.logical_and(b.greater_equal(place, 0), b.less_equal(place, last)))
        place = b.broadcast_to(b.floor(b.add(place, 0.5)) if method == "NEAREST" else place, [top.shape[0], *counts])
        places.append(b.reshape(place, [-1, math.prod(counts)]))
    chosen = channels_first(b, b.gather(x, b.flatten(images), axis=0))
    points = sample(b, chosen, places, "nearest" if method == "NEAREST" else "linear", "border", align_corners=True)
    crops = reshape_to(b, channels_last(b, points), [top.shape[0], *counts, x.shape[3]])
    return b.where(b.unsqueeze(is_inside, axes=[3]), crops, extrapolation_value)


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
    center, half = b.add(b.mul(shift, size), b.mul(b.add(low, high), 0.5)), b.mul(b.mul(b.exp(growth), size), 0.5)
    return b.concat(b.sub(center, half), b.add(center, half), axis=1)


@reads("NonMaxSuppressionV2")
def suppress(
    b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value | None, lowest: Value | None
) -> Value:
    """With ONNX's shapes it gives rows of (image, class, box), and with TensorFlow's only the boxes."""
    limits = first(b, limit), b.value(0.0) if overlap is None else first(b, overlap), lowest and first(b, lowest)
    if scores.rank > 1:
        return as_int32(b, b.nms(boxes, scores, *limits))
    rows = b.nms(b.unsqueeze(boxes, axes=[0]), b.unsqueeze(scores, axes=[0, 1]), *limits)
    return as_int32(b, b.gather(rows, 2, axis=1))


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
