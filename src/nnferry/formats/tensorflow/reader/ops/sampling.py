"""Sampling boxes from images, which are [batch, height, width, channels]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.operands import check_choice, check_rank, integers
from nnferry.ir import FLOAT32, INT32, Builder, Dim, Value, require
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.movement import along_axis, reshape_to


@reads("CropAndResize")
def crop_and_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """Boxes are (top, left, bottom, right), where 0 and 1 are the centres of the first and the last pixel."""
    check_choice("method", method, ("bilinear", "nearest"))
    check_rank(x, 4)
    check_rank(boxes, 2, "the boxes")
    check_rank(images, 1, "the boxes' images")
    check_operands(FLOATS, boxes)
    counts = integers(size, "a crop's size")
    require(len(counts) == 2 and 0 < min(counts) <= max(counts) < 1 << 16, f"cannot crop to {counts}")
    batch, height, width, channels = x.shape
    top, left, bottom, right = b.emit("split", boxes, axis=1, sizes=[1] * 4)
    rows = b.unsqueeze(_samples(b, top, bottom, height, counts[0]), axes=[2])
    columns = b.unsqueeze(_samples(b, left, right, width, counts[1]), axes=[1])
    pixels = reshape_to(b, b.cast(x, dtype=FLOAT32), [batch * height * width, channels])
    first_rows = along_axis(b, b.mul(b.cast(images, dtype=INT32), height), 0, 3)

    def line(row: Value) -> Value:
        start = b.mul(b.add(first_rows, row), width)
        return _blend(b, columns, width, method, lambda column: b.gather(pixels, b.add(start, column), axis=0))

    limits: Sequence[tuple[Value, Dim]] = (rows, height), (columns, width)
    inside = [b.logical_and(b.greater_equal(at, 0), b.less_equal(at, extent - 1)) for at, extent in limits]
    is_inside = b.unsqueeze(b.logical_and(*inside), axes=[-1])
    return b.where(is_inside, _blend(b, rows, height, method, line), extrapolation_value)


def _samples(b: Builder, start: Value, end: Value, extent: Dim, count: int) -> Value:
    if count == 1:
        return b.mul(b.mul(b.add(start, end), 0.5), extent - 1)
    step = b.div(b.mul(b.sub(end, start), extent - 1), count - 1)
    return b.add(b.mul(start, extent - 1), b.mul(np.arange(count, dtype=start.dtype), step))


def _blend(b: Builder, at: Value, extent: Dim, method: str, take: Callable[[Value], Value]) -> Value:
    at = b.minimum(b.maximum(at, 0), extent - 1)
    if method == "nearest":
        return take(b.cast(b.floor(b.add(at, 0.5)), dtype=INT32))
    below, above = (take(b.cast(whole, dtype=INT32)) for whole in (b.floor(at), b.ceil(at)))
    return b.add(below, b.mul(b.sub(above, below), b.unsqueeze(b.sub(at, b.floor(at)), axes=[-1])))
