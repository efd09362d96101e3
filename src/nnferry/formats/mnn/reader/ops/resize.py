"""Resizing by interpolation."""

from __future__ import annotations

import itertools
import math
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import NHWC, numbers
from nnferry.formats.mnn.reader.operands import as_int32
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.ir import FLOAT32, INT32, Array, Builder, Dim, Value, require
from nnferry.ir.types import MAX_ELEMENTS
from nnferry.ops.resize import picked_pixels

_FLOOR = 1
_LINEAR = 2
_CUBIC = 3
_ROUND = 4
_MODES = {_FLOOR: "nearest", _LINEAR: "linear", _CUBIC: "cubic", _ROUND: "nearest"}
_COORDINATES = {
    "AlignCorners": "align_corners",
    "HalfPixels": "half_pixel",
    "PytorchHalfPixels": "pytorch_half_pixel",
    "Asymmetric": "asymmetric",
    "TensorflowHalfPixels": "tf_half_pixel_for_nn",
}
_LONGEST_AXIS = 2**20

Size: TypeAlias = "Dim | Value"


@reads("Interp", ignores="depthOffset cubicCoeffA", on_images=True)  # the runtime's cubic has a fixed coefficient
def interp(
    b: Builder,
    x: Value,
    target: Value | None,
    *,
    width_scale: float,
    height_scale: float,
    depth_scale: float,
    width_offset: float,
    height_offset: float,
    output_width: int,
    output_height: int,
    output_depth: int,
    resize_type: int,
    align_corners: bool,
    half_pixel_centers: bool,
    ctm: str,
    ctx: NodeContext,
) -> Value:
    require(resize_type in _MODES, f"the kind of resize {resize_type} does not exist")
    require(3 <= x.rank <= 5, f"it cannot resize {x.type}")
    spatial = slice(0, 3) if x.rank == 5 else slice(1, x.rank - 1)
    sizes: list[Size] = [*x.shape[:2], *[output_depth, output_height, output_width][spatial]]
    scales = None
    if (stored := ctx.stored_result()) is not None:
        sizes = list(numbers(stored.dims))
        scales = _stored_scales(b, x, sizes, [depth_scale, height_scale, width_scale][spatial])
        if ctm == "NotSet":  # older files show their coordinates only in the offsets
            ctm = "HalfPixels" if height_offset or width_offset else "Asymmetric"
    elif target is not None:
        sizes, scales = _targets(b, x, b.flatten(target), ctx.layout() == NHWC)
    elif 0 in sizes[2:]:
        factors = [depth_scale, height_scale, width_scale][spatial]
        sizes[2:] = [_scaled(b, size, factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
    require(len(sizes) == x.rank, f"it cannot resize {x.type} to {len(sizes)} sizes")
    if ctm == "NotSet":
        ctm = _implied_coordinates(half_pixel_centers and resize_type != _FLOOR, align_corners and scales is None)
    if ctm not in _COORDINATES:
        raise UnsupportedError(f"the coordinates {ctm}")
    return _resized(b, x, sizes, None if ctm == "AlignCorners" else scales, resize_type, _COORDINATES[ctm])


def _implied_coordinates(is_centered: bool, aligns_corners: bool) -> str:
    if is_centered:
        return "HalfPixels"
    return "AlignCorners" if aligns_corners else "Asymmetric"


@reads("Resize", on_images=True)
def resize(b: Builder, x: Value, *, x_scale: float, y_scale: float) -> Value:
    require(x.rank == 4, f"{x.type} is not an image")
    sizes = [*x.shape[:2], _scaled(b, x.shape[2], y_scale), _scaled(b, x.shape[3], x_scale)]
    return _resized(b, x, sizes, None, _LINEAR, "asymmetric")


def _stored_scales(b: Builder, x: Value, sizes: list[Size], steps: list[float]) -> Value | None:
    """A static model stores how far each new pixel moves in the old image, which need not be the ratio of sizes."""
    pairs = [
        (old, new)
        for old, new in zip(x.shape[2:], sizes[2:], strict=False)
        if isinstance(old, int) and isinstance(new, int)
    ]
    require(
        len(pairs) == len(steps) and all(min(old, new) > 0 for old, new in pairs),
        f"it cannot resize {x.type} to {sizes}",
    )
    if all(step in (0, np.float32(old) / np.float32(new)) for step, (old, new) in zip(steps, pairs, strict=True)):
        return None
    require(all(0 <= step < _LONGEST_AXIS for step in steps), f"it cannot step by {steps}")
    return b.value([1, 1, *(1 / step if step else 1 for step in steps)], FLOAT32)


def _targets(b: Builder, x: Value, target: Value, channels_last: bool) -> tuple[list[Size], Value | None]:
    """The operand holds a size or a scale for every axis, or only the height and the width."""
    if target.size != x.rank:
        return [*x.shape[:2], *entries(b, as_int32(b, target), "the sizes", 2)][: x.rank], None
    if channels_last:
        target = b.gather(target, [0, x.rank - 1, *range(1, x.rank - 1)], axis=0)
    if not target.is_float:
        sizes = entries(b, target, "the sizes")
        # Unknown batch and channel sizes are taken to be the operand's own.
        kept = [
            size if isinstance(size, int) and isinstance(own, int) else own
            for size, own in zip(sizes[:2], x.shape, strict=False)
        ]
        return [*kept, *sizes[2:]], None
    if target.is_constant:
        return [_scaled(b, size, scale) for size, scale in zip(x.shape, target.elements(), strict=True)], target
    computed = as_int32(b, b.mul(b.value(x.shape, FLOAT32), target))
    return [*x.shape[:2], *entries(b, computed, "the sizes")[2:]], target


def _scaled(b: Builder, size: Dim, scale: float) -> Size:
    require(math.isfinite(scale) and 0 < scale < MAX_ELEMENTS, f"it cannot scale by {scale}")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale)
    if ratio.denominator <= 64:
        return size * ratio.numerator // ratio.denominator
    return as_int32(b, b.mul(b.value(size, FLOAT32), scale))


def _is_whole_ratio(factor: float | None, old: Dim, new: Size) -> bool:
    return bool(factor and factor % 1 == 0 and old * int(factor) == new)


def _resized(b: Builder, x: Value, sizes: list[Size], scales: Value | None, kind: int, coordinates: str) -> Value:
    require(all(0 < size <= _LONGEST_AXIS for size in sizes if isinstance(size, int)), f"it cannot make sizes {sizes}")
    axes = [axis for axis in range(x.rank) if axis >= 2 or sizes[axis] != x.shape[axis]]
    factors: list[Any] = [None] * x.rank if scales is None else scales.elements()
    if all(_is_whole_ratio(factors[axis], x.shape[axis], sizes[axis]) for axis in axes):
        scales = None
        factors = [None] * x.rank
    rule = coordinates, "round_prefer_floor" if kind == _ROUND else "floor"
    picks = {
        (axis, old, new): _picked(old, new, factors[axis], kind, coordinates)
        for axis in axes
        if _MODES[kind] == "nearest" and isinstance(old := x.shape[axis], int) and isinstance(new := sizes[axis], int)
    }
    if len(picks) == len(axes) and (scales is None or scales.is_constant):
        if (same := _rule_for(picks, rule)) is None:
            for (axis, _, _), pixels in picks.items():
                x = b.gather(x, pixels, axis=axis)
            return x
        rule = same
        scales = None
    ratios = None if scales is None else b.gather(scales, axes, axis=0)
    wanted = [sizes[axis] for axis in axes]
    return b.resize(x, wanted, ratios, axes=axes, mode=_MODES[kind], coordinates=rule[0], rounding=rule[1])


def _rule_for(picks: dict[tuple[int, int, int], Array], likeliest: tuple[str, str]) -> tuple[str, str] | None:
    """The coordinates and the rounding with which the IR's resize picks the same pixels."""
    others = itertools.product(("asymmetric", "half_pixel", "align_corners"), ("floor", "round_prefer_ceil"))
    for rule in (likeliest, *others):
        if all(np.array_equal(picked_pixels(old, new, *rule), pixels) for (_, old, new), pixels in picks.items()):
            return rule
    return None


def _picked(old: int, new: int, scale: float | None, kind: int, coordinates: str) -> Array:
    """The runtime's float32 arithmetic, which decides the pixels on exact boundaries."""
    require(old > 0, "it cannot resize an empty axis")
    single = np.float32
    step = single(old) / single(new) if scale is None else single(1) / single(scale)
    if coordinates == "align_corners":
        step = single(old - 1) / single(max(new - 1, 1))
    offset = {"half_pixel": step / 2 - single(0.5), "tf_half_pixel_for_nn": step / 2}.get(coordinates, single(0))
    if coordinates == "pytorch_half_pixel" and new > 1:
        offset = step / 2 - single(0.5)
    places = np.arange(new, dtype=single) * step + offset + single(0.499 if kind == _ROUND else 0)
    pixels: Array = np.floor(places).clip(0, old - 1).astype(INT32)
    return pixels
