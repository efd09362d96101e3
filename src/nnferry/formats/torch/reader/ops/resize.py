"""Resizing, sampling on grids and boxes, and moving pixels between channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Floats, Size, Sizes
from nnferry.formats.torch.reader.promotion import as_type, filled
from nnferry.formats.torch.reader.table import as_dims, aten, per_axis
from nnferry.ir import FLOAT32, INT64, Builder, Dim, Value, dims, require
from nnferry.ops.movement import along_axis, move_axis, reshape_to, stack
from nnferry.ops.resize import picked_pixels
from nnferry.ops.slicing import slice_axis

_LARGEST_CHECKED_SIZE = 1 << 14


def _scaled_size(size: Dim, factor: float) -> Dim:
    """floor(size * factor), which PyTorch computes in double precision."""
    require(0 < factor < 1 << 20, f"cannot scale by {factor}")
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio, sizes = Fraction(factor).limit_denominator(1024), np.arange(_LARGEST_CHECKED_SIZE)
    if not np.array_equal(np.floor(sizes * factor), sizes * ratio.numerator // ratio.denominator):
        raise UnsupportedError(f"scaling a dynamic size by {factor} depends on rounding; pin the size with --input")
    return size * ratio.numerator // ratio.denominator


def _nearest_pixels(old: int, new: int, factor: float | None, exact: bool) -> Any:
    """In float32, as PyTorch: where a coordinate is nearly whole, its rounding decides."""
    step = np.float32(1 / factor) if factor else np.float32(old) / np.float32(new)
    return np.minimum(np.floor((np.arange(new, dtype=FLOAT32) + 0.5 * exact) * step), old - 1).astype(INT64)


def _resize(b: Builder, x: Value, sizes: Sizes | None, factors: Sequence[float | None] | None, **how: Any) -> Value:
    count = x.rank - 2
    require(count > 0 and (sizes or factors), f"{b.source}: cannot resize {x.type} without sizes or scales")
    given = [factor if factor and factor > 0 else None for factor in per_axis(factors or [None], count)]
    sizes = per_axis(sizes, count) if sizes else list(map(_scaled_size, x.shape[2:], [each or 0 for each in given]))
    wanted: dict[int, tuple[Size, float | None]] = {}
    for axis, old, new, factor in zip(range(2, x.rank), x.shape[2:], sizes, given, strict=True):
        require(not isinstance(new, int) or 0 < new < 1 << 24, f"{b.source}: cannot resize to {new}")
        whole = (
            factor is not None
            and not isinstance(new, Value)
            and new * Fraction(factor).denominator == old * Fraction(factor).numerator
        )
        factor = None if whole or how["coordinates"] == "align_corners" else factor
        if how["mode"] == "nearest" and isinstance(old, int) and isinstance(new, int) and old:
            pixels = _nearest_pixels(old, new, given[axis - 2], how["coordinates"] != "asymmetric")
            if not np.array_equal(pixels, picked_pixels(old, new, how["coordinates"], "floor")):
                x = b.gather(x, pixels, axis=axis)
                continue
            factor = None
        wanted[axis] = new, None if new == old and how["mode"] == "linear" and not how["antialias"] else factor
    if all(new == x.shape[axis] and factor is None for axis, (new, factor) in wanted.items()):
        return x
    scales = None
    if any(factor for _, factor in wanted.values()):
        ratios = [
            as_type(b, factor, FLOAT32)
            if factor
            else b.div(as_type(b, new, FLOAT32), as_type(b, x.shape[axis], FLOAT32))
            for axis, (new, factor) in wanted.items()
        ]
        scales = stack(b, ratios, 0)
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
        raise UnsupportedError(f"the mode {mode!r}{' with antialiasing' * antialias} is not supported")
    factors = [scale_factor] if isinstance(scale_factor, float | int) else scale_factor
    if factors and recompute_scale_factor is not False:
        size, factors = list(map(_scaled_size, x.shape[2:], per_axis(factors, x.rank - 2))), None
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    return _resize(b, x, size, factors, mode=modes[mode], coordinates=coordinates, antialias=False)


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(b: Builder, x: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool) -> Value:
    require(mode in range(3) and padding_mode in range(3), f"unknown mode {mode} or padding {padding_mode}")
    padding = ("zeros", "border", "reflection")[padding_mode]
    return b.grid_sample(
        x, grid, mode=("linear", "nearest", "cubic")[mode], padding=padding, align_corners=align_corners
    )


@aten("affine_grid_generator")
def affine_grid(b: Builder, theta: Value, size: Sizes, align_corners: bool) -> Value:
    sizes = as_dims(b, size[2:])
    require(sizes and theta.rank == 3, f"{b.source}: needs a batch of matrices, not {theta.type}")
    coordinates = [filled(b, sizes, 1, theta.dtype)]
    for axis, count in enumerate(sizes):
        centered = b.cast(b.range(1 - count, count, 2), dtype=theta.dtype)
        line = b.div(centered, as_type(b, dims.maximum(count - align_corners, 1), theta.dtype))
        coordinates.insert(0, b.broadcast_to(along_axis(b, line, axis, len(sizes)), sizes))
    points = reshape_to(b, stack(b, coordinates, -1), [dims.product(sizes), len(coordinates)])
    return reshape_to(b, b.matmul(points, theta, transpose_y=True), [theta.shape[0], *sizes, len(sizes)])


@aten("torchvision::roi_align")
def roi_align(
    b: Builder, x: Value, rois: Value, spatial_scale: float, height: int, width: int, sampling_ratio: int, aligned: bool
) -> Value:
    boxes, images = slice_axis(b, rois, 1, 1), b.cast(b.gather(rois, 0, axis=1), dtype=INT64)
    sampling = {"spatial_scale": spatial_scale, "sampling_ratio": max(sampling_ratio, 0), "aligned": aligned}
    return b.roi_align(x, boxes, images, size=(height, width), **sampling)


def _shuffle(name: str, op: str) -> None:
    @aten(name)
    def shuffle(b: Builder, x: Value, factor: int) -> Value:
        require(x.rank >= 3, f"{name} needs at least three axes, not {x.type}")
        y = b.apply(op, reshape_to(b, x, [dims.product(x.shape[:-3]), *x.shape[-3:]]), block=factor, depth_first=True)[
            0
        ]
        return reshape_to(b, y, [*x.shape[:-3], *y.shape[1:]])


_shuffle("pixel_shuffle", "depth_to_space")
_shuffle("pixel_unshuffle", "space_to_depth")


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(b: Builder, x: Value, groups: int) -> Value:
    require(x.rank >= 2 and groups > 0, f"cannot shuffle {x.type} in {groups} groups")
    grouped = reshape_to(b, x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return reshape_to(b, move_axis(b, grouped, 1, 2), x.shape)
