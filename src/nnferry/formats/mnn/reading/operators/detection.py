"""Boxes: pooling them, suppressing them, and SSD's anchors."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reading.operators.operands import Floats, as_int32, first, static_size
from nnferry.formats.mnn.reading.registry import reads
from nnferry.ir import FLOAT32, Builder, Value, constant, require
from nnferry.ops.slicing import slice_axis

_MOST_PRIORS = 2**24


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
    halves = np.array(_prior_sizes(min_sizes, max_sizes, aspect_ratios, flip)) / 2
    require(0 < height * width * len(halves) <= _MOST_PRIORS and extent.min() > 0, "it has no boxes, or too many")
    steps = np.where(np.array([step_width, step_height]) > 0, [step_width, step_height], extent / [width, height])
    centres = (np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(-1, 1, 2) + offset) * steps
    corners = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], -1).reshape(-1, 4)
    rows = [corners.clip(0, 1) if clip else corners, np.broadcast_to(variances[:4], corners.shape)]
    return constant(np.stack(rows).reshape(1, 2, -1, 1), FLOAT32)


def _prior_sizes(smallest: Floats, largest: Floats, given: Floats, flip: bool) -> list[tuple[float, float]]:
    is_sound = all(0 < number < 1e9 for number in (*smallest, *largest, *given)) and len(smallest) + len(given) < 256
    require(is_sound and len(largest) in (0, len(smallest)), "its sizes and ratios do not fit together")
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, size in enumerate(smallest):
        squares = [size, math.sqrt(size * largest[index])] if largest else [size]
        sizes += [(side, side) for side in squares]
        sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes
