"""Resize and its forerunner Upsample."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import (
    axes_in,
    entries,
    expect_floats,
    expect_rank,
    one_of,
    size_operands,
    unless_empty,
)
from nnferry.formats.onnx.reader.table import Ints, reads
from nnferry.ir import FLOAT32, INT64, Builder, Dim, Value, require
from nnferry.ops.resize import COORDINATES, MODES, ROUNDINGS

_EXACT_DENOMINATOR = 256  # float32 multiplies any real size by such a fraction exactly


@reads("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    coordinates = one_of(coordinate_transformation_mode, COORDINATES, "the coordinate mode")
    if one_of(mode, MODES, "the mode") != "nearest" and not x.is_float:
        raise UnsupportedError(f"{mode} interpolation of integers is not supported, as runtimes round it differently")
    listed = axes_in(axes or range(x.rank), x.rank)
    old = [x.shape[axis] for axis in listed]
    new, factors = _new_sizes(b, old, unless_empty(scales), unless_empty(sizes), keep_aspect_ratio_policy)
    roi = unless_empty(roi) if coordinates == "tf_crop_and_resize" else None
    require(roi is not None or coordinates != "tf_crop_and_resize", "tf_crop_and_resize needs a region")
    count = len(listed)
    region = [0] * count + [1] * count if roi is None else entries(roi, "the region", 2 * count)
    known = [1] * count if factors is None else factors.elements()
    changed = [i for i in range(count) if new[i] != old[i] or known[i] != 1 or region[i::count] != [0, 1]]
    if not changed:
        return x
    if factors is not None and all(_is_ratio(known[i], old[i], new[i]) for i in changed):
        factors = None
    return b.resize(
        x,
        [new[i] for i in changed],
        factors and b.gather(factors, changed, axis=0),
        roi and b.gather(b.cast(roi, dtype=FLOAT32), changed + [count + i for i in changed], axis=0),
        axes=[listed[i] for i in changed],
        mode=mode,
        coordinates=coordinates,
        rounding=one_of(nearest_mode, ROUNDINGS, "the nearest mode") if mode == "nearest" else "floor",
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias) and mode != "nearest",
        extrapolation=extrapolation_value,
    )


def _new_sizes(
    b: Builder, old: list[Dim], scales: Value | None, sizes: Value | None, policy: str
) -> tuple[list[Any], Value | None]:
    """The result's sizes, and the scales that map coordinates unless those are the ratios of the sizes."""
    one_of(policy, ("stretch", "not_larger", "not_smaller"), "the aspect ratio policy")
    if scales is not None:
        require(sizes is None, "it has both scales and sizes")
        expect_floats(scales)
        scales = b.flatten(b.cast(scales, dtype=FLOAT32))
        entries(scales, "the scales", len(old))
        return [_scaled(b, size, b.gather(scales, index, axis=0)) for index, size in enumerate(old)], scales
    require(sizes is not None, "it has neither scales nor sizes")
    assert sizes is not None
    wanted = size_operands(b, sizes, "the sizes", len(old))
    if policy == "stretch":
        return wanted, None
    before, after = (b.cast(b.value(vector), dtype=FLOAT32) for vector in (old, wanted))
    ratios = b.div(after, before)
    scale = b.reduce_min(ratios, axes=[0]) if policy == "not_larger" else b.reduce_max(ratios, axes=[0])
    rounded = b.cast(b.floor(b.add(b.mul(before, scale), 0.5)), dtype=INT64)
    return size_operands(b, rounded, "the sizes"), b.tile(scale, [len(old)])


def _scaled(b: Builder, size: Dim, scale: Value) -> Any:
    """floor(size * scale), in float32 as runtimes compute it."""
    if (factor := scale.scalar()) is not None:
        require(0 < factor < 2**31, f"a scale must be positive and finite, not {factor}")
        if isinstance(size, int) and factor != 1:
            return math.floor(np.float32(size) * np.float32(factor))
        numerator, denominator = factor.as_integer_ratio()
        if denominator <= _EXACT_DENOMINATOR:
            return size * numerator // denominator
    return b.cast(b.mul(b.cast(size, dtype=FLOAT32), scale), dtype=INT64)


def _is_ratio(scale: float | None, old: Dim, new: Any) -> bool:
    if scale is not None and isinstance(old, int) and isinstance(new, int):
        return old > 0 and bool(np.float32(new / old) == np.float32(scale))
    return scale is not None and float(scale).is_integer() and new == old * int(scale)


@reads("Resize")
@reads("Upsample", since=7, inputs_since=9)
def upsample(b: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The early forms: coordinates are asymmetric, and the nearest pixel is rounded up only when shrinking."""
    mode = one_of("linear" if mode == "bilinear" else mode, ("nearest", "linear"), "the mode")
    expect_floats(scales)
    entries(scales, "the scales", x.rank)
    passes = {"floor": b.maximum(scales, 1), "ceil": b.minimum(scales, 1)} if mode == "nearest" else {"floor": scales}
    for rounding, factors in passes.items():
        x = resize(
            b, x, None, factors, None, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
        )
    return x


@reads("Upsample")
def first_upsample(b: Builder, x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    expect_rank(x, 4)
    return upsample(b, x, b.value([1, 1, height_scale, width_scale], FLOAT32), mode=mode)
