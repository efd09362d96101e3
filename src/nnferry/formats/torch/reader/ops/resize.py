"""Resizing by interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Floats, Size, Sizes
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import aten, per_axis
from nnferry.frontend.operands import require_at
from nnferry.ir import FLOAT32, INT64, Builder, Dim, Value, require
from nnferry.ops.movement import stack
from nnferry.ops.resize import picked_pixels

_LARGEST_CHECKED_SIZE = 1 << 14


def _scaled_size(size: Dim, factor: float) -> Dim:
    """floor(size * factor), which PyTorch computes in double precision."""
    require(0 < factor < 1 << 20, f"cannot scale by {factor}")
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio = Fraction(factor).limit_denominator(1024)
    sizes = np.arange(_LARGEST_CHECKED_SIZE)
    if not np.array_equal(np.floor(sizes * factor), sizes * ratio.numerator // ratio.denominator):
        raise UnsupportedError(f"scaling a dynamic size by {factor} depends on rounding; pin the size with --input")
    return size * ratio.numerator // ratio.denominator


def _nearest_pixels(old: int, new: int, factor: float | None, exact: bool) -> Any:
    """In float32, as PyTorch: where a coordinate is nearly whole, its rounding decides."""
    step = np.float32(1 / factor) if factor else np.float32(old) / np.float32(new)
    shift = 0.5 if exact else 0.0
    return np.minimum(np.floor((np.arange(new, dtype=FLOAT32) + shift) * step), old - 1).astype(INT64)


def _is_ratio(factor: float | None, old: Dim, new: Size) -> bool:
    """Is the factor exactly new / old, so that the sizes alone imply it?"""
    if factor is None or isinstance(new, Value):
        return False
    return new * Fraction(factor).denominator == old * Fraction(factor).numerator


def _scale(b: Builder, factor: float | None, old: Dim, new: Size) -> Value:
    if factor:
        return as_type(b, factor, FLOAT32)
    return b.div(as_type(b, new, FLOAT32), as_type(b, old, FLOAT32))


def _resize(b: Builder, x: Value, sizes: Sizes | None, factors: Sequence[float | None] | None, **how: Any) -> Value:
    count = x.rank - 2
    require_at(b, count > 0 and (sizes or factors), f"cannot resize {x.type} without sizes or scales")
    given = [factor if factor and factor > 0 else None for factor in per_axis(factors or [None], count)]
    sizes = per_axis(sizes, count) if sizes else list(map(_scaled_size, x.shape[2:], [each or 0 for each in given]))
    wanted: dict[int, tuple[Size, float | None]] = {}
    for axis, old, new, factor in zip(range(2, x.rank), x.shape[2:], sizes, given, strict=True):
        require_at(b, not isinstance(new, int) or 0 < new < 1 << 24, f"cannot resize to {new}")
        if how["coordinates"] == "align_corners" or _is_ratio(factor, old, new):
            factor = None
        if how["mode"] == "nearest" and isinstance(old, int) and isinstance(new, int) and old:
            pixels = _nearest_pixels(old, new, given[axis - 2], how["coordinates"] != "asymmetric")
            if not np.array_equal(pixels, picked_pixels(old, new, how["coordinates"], "floor")):
                x = b.gather(x, pixels, axis=axis)
                continue
            factor = None
        if new == old and how["mode"] == "linear" and not how["antialias"]:
            factor = None
        wanted[axis] = new, factor
    return _resize_axes(b, x, wanted, how)


def _resize_axes(b: Builder, x: Value, wanted: dict[int, tuple[Size, float | None]], how: dict[str, Any]) -> Value:
    """`wanted` gives each axis its new size, and a scale factor where the sizes do not imply it."""
    if all(new == x.shape[axis] and factor is None for axis, (new, factor) in wanted.items()):
        return x
    scales = None
    if any(factor for _, factor in wanted.values()):
        scales = stack(b, [_scale(b, factor, x.shape[axis], new) for axis, (new, factor) in wanted.items()], 0)
    return b.resize(x, b.value([new for new, _ in wanted.values()], INT64), scales, axes=list(wanted), **how)


def _nearest(coordinates: str, *names: str) -> None:
    @aten(*names)
    def by_sizes_or_factors(
        b: Builder, x: Value, output_size: Sizes | None, scale_factors: Floats | None = None
    ) -> Value:
        return _resize(b, x, output_size, scale_factors, mode="nearest", coordinates=coordinates)

    @aten(*names)
    def by_both(
        b: Builder, x: Value, size: Sizes, first: float | None, second: float | None = None, third: float | None = None
    ) -> Value:
        return _resize(b, x, size, [first, second, third][: x.rank - 2], mode="nearest", coordinates=coordinates)


def _smooth(mode: str, *names: str, antialias: bool = False) -> None:
    def resize(
        b: Builder, x: Value, sizes: Sizes | None, factors: Sequence[float | None] | None, corners: bool
    ) -> Value:
        if not x.is_float or (antialias and corners):
            raise UnsupportedError("it is supported on floats, and without antialiasing if corners are aligned")
        how = {"antialias": antialias, "exclude_outside": antialias, "cubic_a": -0.5 if antialias else -0.75}
        return _resize(b, x, sizes, factors, mode=mode, coordinates="align_corners" if corners else "half_pixel", **how)

    @aten(*names)
    def by_sizes_or_factors(
        b: Builder, x: Value, output_size: Sizes | None, align_corners: bool, scale_factors: Floats | None = None
    ) -> Value:
        return resize(b, x, output_size, scale_factors, align_corners)

    @aten(*names)
    def by_both(
        b: Builder,
        x: Value,
        size: Sizes,
        align_corners: bool,
        first: float | None,
        second: float | None = None,
        third: float | None = None,
    ) -> Value:
        return resize(b, x, size, [first, second, third][: x.rank - 2], align_corners)


_nearest("asymmetric", "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
_nearest("tf_half_pixel_for_nn", "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d")
_smooth("linear", "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_smooth("cubic", "upsample_bicubic2d")
_smooth("linear", "_upsample_bilinear2d_aa", antialias=True)
_smooth("cubic", "_upsample_bicubic2d_aa", antialias=True)


@aten("__interpolate")
def interpolate(
    b: Builder,
    x: Value,
    size: Sizes | None = None,
    scale_factor: float | Floats | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """What scripts called before PyTorch 1.6, when scales were recomputed from the sizes unless told otherwise."""
    modes = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
    if mode not in modes or antialias:
        variant = " with antialiasing" if antialias else ""
        raise UnsupportedError(f"the mode {mode!r}{variant} is not supported")
    factors = [scale_factor] if isinstance(scale_factor, float | int) else scale_factor
    if factors and recompute_scale_factor is not False:
        size = list(map(_scaled_size, x.shape[2:], per_axis(factors, x.rank - 2)))
        factors = None
    coordinates = "align_corners" if align_corners else "half_pixel"
    if mode == "nearest":
        coordinates = "asymmetric"
    return _resize(b, x, size, factors, mode=modes[mode], coordinates=coordinates, antialias=False)
