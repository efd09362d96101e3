"""The parts that detection operators share: SSD's default boxes, corners, and suppression within one class."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir import Builder, Operand, Value, require

_MOST_SETTINGS = 256


def prior_sizes(
    smallest: Sequence[float], largest: Sequence[float], aspect_ratios: Sequence[float], flip: bool
) -> list[tuple[float, float]]:
    """The widths and heights of the boxes at each place, in Caffe's order."""
    require(len(smallest) and len(largest) in (0, len(smallest)), "it needs min sizes, and a max size for each or none")
    numbers = (*smallest, *largest, *aspect_ratios)
    require(all(0 < number < 1e9 for number in numbers), "its sizes and ratios must be positive")
    require(len(numbers) <= _MOST_SETTINGS, f"it has more than {_MOST_SETTINGS} sizes and ratios")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, side in enumerate(smallest):
        squares = [side, math.sqrt(side * largest[index])] if len(largest) else [side]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def box_corners(b: Builder, centers: Value, half_sizes: Value) -> Value:
    """The low corner and then the high one, along the last axis."""
    return b.concat(b.sub(centers, half_sizes), b.add(centers, half_sizes), axis=-1)


def suppress_one_class(
    b: Builder, boxes: Value, scores: Value, limit: Operand, iou_threshold: Operand, score_threshold: Operand | None
) -> Value:
    """For boxes [n, 4] and scores [n], the int64 positions of those that non-maximum suppression keeps."""
    boxes = b.unsqueeze(boxes, axes=[0])
    scores = b.unsqueeze(scores, axes=[0, 1])
    return b.gather(b.nms(boxes, scores, limit, iou_threshold, score_threshold), 2, axis=1)
