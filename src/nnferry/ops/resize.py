"""Resampling a tensor on a regular grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.ir import FLOAT32, INT64, Array, AxisRule, Builder, Graph, Node, TensorType, Value, dims, op, require
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops.elementwise import FLOATS, NUMBERS, check_operands
from nnferry.ops.movement import along_axis, or_fresh, size_entries
from nnferry.ops.resize_axis import Mapping, apply_taps, filter_taps, nearest_pixels

MODES = ("nearest", "linear", "cubic")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


@op("resize", axis_rule=AxisRule(), index_operands=(1, 2, 3))
def resize(
    x: Value,
    sizes: Value,
    scales: Value | None = None,
    roi: Value | None = None,
    *,
    axes: tuple[int, ...],
    mode: str,
    coordinates: str,
    rounding: str = "floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation: float = 0.0,
) -> TensorType:
    """As ONNX's Resize, along `axes` only.

    `sizes` always gives the result's sizes. `scales` (float32) is present only if coordinates must be mapped with
    something other than new size / old size. `roi` holds starts then ends, for tf_crop_and_resize.
    """
    check_operands(NUMBERS if mode == "nearest" else FLOATS, x)
    for value, known in ((mode, MODES), (coordinates, COORDINATES), (rounding, ROUNDINGS)):
        require(value in known, f"{value!r} is not one of {', '.join(known)}")
    for vector, length, what in ((scales, len(axes), "scales"), (roi, 2 * len(axes), "roi")):
        if vector is not None:
            valid = vector.is_float and vector.rank == 1 and not dims.surely_different(vector.shape[0], length)
            require(valid, f"the {what} must be {length} floats, not {vector.type}")
    if scales is not None and scales.is_constant:
        require(all(0 < scale < np.inf for scale in scales.elements()), f"scales {scales.elements()} must be positive")
    shape = list(x.shape)
    for axis, size in zip(axes, size_entries(sizes, "the sizes", len(axes)), strict=True):
        require(shape[axis] != 0 or not isinstance(size, int) or size == 0, f"cannot resize the empty axis {axis}")
        shape[axis] = or_fresh(size)
    return x.type.with_shape(shape)


@resize.identity_when
def _(x: Value, sizes: Value, scales: Value | None, roi: Value | None, *, axes: tuple[int, ...], **attrs: Any) -> bool:
    unscaled = scales is None or (scales.is_constant and all(scale == 1 for scale in scales.elements()))
    return not axes or (roi is None and unscaled and sizes.elements() == [x.shape[axis] for axis in axes])


@resize.expansion
def _(
    b: Builder,
    x: Value,
    sizes: Value,
    scales: Value | None,
    roi: Value | None,
    *,
    axes: tuple[int, ...],
    mode: str,
    coordinates: str,
    rounding: str,
    cubic_a: float,
    exclude_outside: bool,
    antialias: bool,
    extrapolation: float,
) -> Value:
    """One axis at a time, by gathers."""
    crops = coordinates == "tf_crop_and_resize"
    mappings = _mappings(b, x, sizes, scales, roi if crops else None, axes)
    outside = []
    for axis in sorted(mappings, key=lambda axis: _turn(axis, mappings[axis])):
        mapping = mappings[axis]
        places = mapping.coordinates(b, coordinates)
        if mode == "nearest":
            x = b.gather(x, nearest_pixels(b, places, mapping.old, rounding), axis=axis)
        else:
            shrink = b.minimum(mapping.factor(b), 1) if antialias else None
            x = apply_taps(b, x, axis, *filter_taps(b, places, mapping.old, mode, cubic_a, exclude_outside, shrink))
        if crops:
            beyond = b.greater(b.maximum(b.neg(places), b.sub(places, mapping.old - 1)), 0)
            if not beyond.is_constant or beyond.array().any():
                outside.append(along_axis(b, beyond, axis, x.rank))
    for beyond in outside:
        x = b.where(beyond, b.cast(b.value(float(extrapolation)), dtype=x.dtype), x)
    return x


def _mappings(
    b: Builder, x: Value, sizes: Value, scales: Value | None, roi: Value | None, axes: tuple[int, ...]
) -> dict[int, Mapping]:
    """The axes that may change."""

    def entry(vector: Value, index: int) -> Value:
        return b.cast(b.gather(vector, index, axis=0), dtype=FLOAT32)

    mappings = {}
    for index, (axis, size) in enumerate(zip(axes, sizes.elements(), strict=True)):
        new = b.cast(b.gather(sizes, index, axis=0), dtype=INT64) if size is None else size
        crop = None if roi is None else (entry(roi, index), entry(roi, len(axes) + index))
        mappings[axis] = Mapping(x.shape[axis], new, scales and entry(scales, index), crop)
    return {axis: mapping for axis, mapping in mappings.items() if not mapping.changes_nothing}


def _turn(axis: int, mapping: Mapping) -> tuple[bool, int]:
    """Shrink first, and let the inner axes, whose gathers are slowest, work on the least data."""
    shrinks = not isinstance(mapping.new, Value) and dims.surely_le(mapping.new, mapping.old)
    return (False, axis) if shrinks else (True, -axis)


def picked_pixels(old: int, new: int, coordinates: str, rounding: str, scale: float | None = None) -> Array:
    """The old pixel that a nearest resize with no roi picks for each new one."""
    b = Builder(Graph(), eager=True)
    mapping = Mapping(old, new, None if scale is None else b.value(scale, FLOAT32))
    if mapping.changes_nothing:
        return np.arange(new)
    return nearest_pixels(b, mapping.coordinates(b, coordinates), old, rounding).array()


def same_pixels(node: Node, *, coordinates: str, rounding: str) -> bool:
    """Whether a nearest resize surely picks the pixels that this rule does, with the scale new size / old size."""
    x = node.input(0)
    scales = node.optional_input(2)
    roi = node.optional_input(3)
    own = (node.attrs["coordinates"], node.attrs["rounding"])
    other = (coordinates, rounding)
    if node.attrs["mode"] != "nearest" or roi is not None or not (scales is None or scales.is_constant):
        return False
    factors = [None] * len(node.attrs["axes"]) if scales is None else scales.elements()
    for axis, scale in zip(node.attrs["axes"], factors, strict=True):
        if node.attrs.get(CHANNELS_LAST):
            axis = [0, x.rank - 1, *range(1, x.rank - 1)][axis]
        old = x.shape[axis]
        new = node.output.shape[axis]
        if scale is None and own == other:
            continue
        if not (isinstance(old, int) and isinstance(new, int)):
            # A whole-number scale repeats one pattern, which a short axis shows, unless the corners are pinned.
            ratio = dims.exact_quotient(new, old)
            pinned = ratio != 1 and {"align_corners", "tf_crop_and_resize"} & {own[0], coordinates}
            if not isinstance(ratio, int) or scale not in (None, ratio) or pinned:
                return False
            old = 4
            new = 4 * ratio
        if not np.array_equal(picked_pixels(old, new, *own, scale), picked_pixels(old, new, *other)):
            return False
    return True
