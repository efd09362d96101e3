"""Where a resize reads along one axis. It is all builder ops, so the tables fold whenever the sizes are static."""

from __future__ import annotations

import functools

from nnferry.ir import FLOAT32, INT32, Builder, Dim, Value, dims
from nnferry.ops.interpolation import RADIUS, clamped, filter_weight, is_inside
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.support.record import Record

_TIE = 1e-6  # ONNX Runtime takes a fraction this near one half for a tie
_UNROLLED_TAPS = 4


class Mapping(Record):
    """One axis's old and new size, and its float32 scalars: the scale if it is not new / old, and the crop."""

    old: Dim
    new: Dim | Value
    scale: Value | None = None
    crop: tuple[Value, Value] | None = None

    @property
    def changes_nothing(self) -> bool:
        whole = self.crop is None or [end.scalar() for end in self.crop] == [0, 1]
        return whole and self.new == self.old and (self.scale is None or self.scale.scalar() == 1)

    def length(self, b: Builder) -> Value:
        return b.cast(b.value(self.new), dtype=FLOAT32)

    def factor(self, b: Builder) -> Value:
        return self.scale or b.div(self.length(b), self.old)

    def coordinates(self, b: Builder, rule: str) -> Value:
        """Each new pixel's place among the old. The order of float32 operations decides pixels on exact boundaries."""
        index = b.cast(b.range(0, self.new, 1), dtype=FLOAT32)
        length = self.length(b)
        gaps = b.maximum(b.sub(length, 1), 1)
        if rule == "align_corners":
            return b.div(b.mul(index, self.old - 1), gaps)
        if rule == "tf_crop_and_resize":
            start, end = self.crop or (b.value(0.0), b.value(1.0))
            spread = b.div(b.mul(b.mul(index, b.sub(end, start)), self.old - 1), gaps)
            middle = b.mul(b.mul(b.add(start, end), 0.5), self.old - 1)
            return b.where(b.greater(length, 1), b.add(b.mul(start, self.old - 1), spread), middle)
        scale = self.factor(b)
        if rule == "asymmetric":
            return b.div(index, scale)
        centers = b.div(b.add(index, 0.5), scale)
        if rule == "tf_half_pixel_for_nn":
            return b.where(b.equal(scale, 1), index, centers)
        if rule == "half_pixel_symmetric" and self.scale is not None:
            lost = b.sub(1, b.div(length, b.mul(scale, self.old)))
            centers = b.add(b.mul(b.mul(lost, self.old), 0.5), centers)
        places = b.sub(centers, 0.5)
        return b.mul(places, b.minimum(b.sub(length, 1), 1)) if rule == "pytorch_half_pixel" else places


def nearest_pixels(b: Builder, coordinates: Value, size: Dim, rounding: str) -> Value:
    pixels = b.ceil(coordinates) if rounding == "ceil" else b.floor(coordinates)
    if rounding.startswith("round"):
        threshold = 0.5 + _TIE if rounding == "round_prefer_floor" else 0.5 - _TIE
        pixels = b.add(pixels, b.cast(b.greater(b.sub(coordinates, pixels), threshold), dtype=FLOAT32))
    return b.cast(clamped(b, pixels, size), dtype=INT32)


def filter_taps(
    b: Builder, coordinates: Value, size: Dim, mode: str, cubic_a: float, exclude_outside: bool, shrink: Value | None
) -> tuple[Value, Value]:
    """Positions and weights, both [taps, new size]. `shrink`, a scalar of at most 1, widens the filter."""
    reach = b.value(float(RADIUS[mode])) if shrink is None else b.ceil(b.div(RADIUS[mode], shrink))
    reach = b.cast(reach, dtype=INT32)
    steps = b.cast(b.range(b.sub(1, reach), b.add(reach, 1), 1), dtype=FLOAT32)
    positions = b.add(b.unsqueeze(steps, axes=[1]), b.floor(coordinates))
    distances = b.abs(b.sub(positions, coordinates))
    weights = filter_weight(b, distances if shrink is None else b.mul(distances, shrink), mode, cubic_a)
    if exclude_outside:
        weights = b.mul(weights, is_inside(b, positions, size))
    if exclude_outside or shrink is not None:
        total = b.reduce_sum(weights, axes=[0])
        weights = b.div(weights, b.where(b.equal(total, 0), 1, total))
    return b.cast(clamped(b, positions, size), dtype=INT32), weights


def apply_taps(b: Builder, x: Value, axis: int, positions: Value, weights: Value) -> Value:
    weights = b.cast(weights, dtype=x.dtype)
    taps, count = positions.shape
    if isinstance(taps, int) and taps <= _UNROLLED_TAPS:

        def term(tap: int) -> Value:
            pixels = b.gather(x, b.gather(positions, tap, axis=0), axis=axis)
            return b.mul(pixels, along_axis(b, b.gather(weights, tap, axis=0), axis, x.rank))

        return functools.reduce(b.add, map(term, range(taps)))
    before = x.shape[:axis]
    after = x.shape[axis + 1 :]
    lines = reshape_to(b, x, [dims.product(before), x.shape[axis], dims.product(after)])
    total = b.reduce_sum(b.mul(b.gather(lines, positions, axis=1), b.unsqueeze(weights, axes=[2])), axes=[1])
    return reshape_to(b, total, [*before, count, *after])
