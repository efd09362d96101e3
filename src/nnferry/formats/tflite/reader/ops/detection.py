"""Non-maximum suppression, and SSD's post-processing. Unused rows of their results are zeros."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.flexbuffer import parse_options
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.detection import suppress_one_class
from nnferry.frontend.composites.ssd import Detector, detect
from nnferry.frontend.composites.tensorflow.movement import fit_rows
from nnferry.frontend.operands import check_rank, scalar, size_of
from nnferry.ir import FLOAT32, INT32, Builder, Value, require


def _just_below(b: Builder, threshold: Value) -> Value:
    """The IR's thresholds are strict, so this makes one inclusive. It stays clear of subnormal numbers."""
    require(threshold.dtype == FLOAT32, f"a threshold cannot be {threshold.type}")
    return b.sub(threshold, b.maximum(b.mul(b.abs(threshold), 2.0**-24 * 1.001), float(np.finfo(FLOAT32).tiny)))


def _suppress(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value) -> Value:
    check_rank(boxes, 2, "the boxes")
    check_rank(scores, 1, "the scores")
    limits = scalar(b, limit), _just_below(b, scalar(b, overlap)), scalar(b, lowest)
    return b.cast(suppress_one_class(b, boxes, scores, *limits), dtype=INT32)


@reads("NON_MAX_SUPPRESSION_V4")
def suppress_v4(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value) -> list[Value]:
    kept = _suppress(b, boxes, scores, limit, overlap, lowest)
    return [fit_rows(b, kept, size_of(b, limit)), b.value(kept.shape[0], INT32)]


@reads("NON_MAX_SUPPRESSION_V5")
def suppress_v5(
    b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, lowest: Value, sigma: Value
) -> list[Value]:
    if sigma.scalar() != 0:
        raise UnsupportedError("soft suppression")
    kept = _suppress(b, boxes, scores, limit, overlap, lowest)
    filled = (fit_rows(b, x, size_of(b, limit)) for x in (kept, b.gather(scores, kept, axis=0)))
    return [*filled, b.value(kept.shape[0], INT32)]


@reads("TFLite_Detection_PostProcess", custom=True)
def detection_postprocess(
    b: Builder, offsets: Value, scores: Value, anchors: Value, *, ctx: NodeContext
) -> list[Value]:
    options = parse_options(Detector, ctx.custom_options())
    return detect(b, offsets, scores, anchors, options, _just_below(b, b.value(options.nms_score_threshold)))
