"""Resizing images, which are [batch, height, width, channels]."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import resize_images
from nnferry.frontend.operands import check_choice, check_rank, integers, numbers
from nnferry.ir import FLOAT32, Array, Builder, Value, require
from nnferry.ops.movement import move_axis

_BICUBIC_STEPS = 1024  # TensorFlow looks its cubic weights up in a table of this many offsets
_MAX_WEIGHTS = 1 << 25


def _resize(mode: str) -> Callable[..., Value]:
    def read(
        b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Value:
        return resize_images(b, x, size, mode, align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    return read


reads("ResizeBilinear")(_resize("linear"))
reads("ResizeNearestNeighbor")(_resize("nearest"))


def _resample(b: Builder, x: Value, size: Value, weights: Callable[[int, int, int], Array]) -> Value:
    """Multiply the height and the width by `weights(index, old size, new size)`, of shape [new, old]."""
    check_rank(x, 4)
    sizes = integers(size, "this kind of resizing to a size")
    require(len(sizes) == 2 and min(sizes) > 0, f"cannot resize to {sizes}")
    x = b.cast(x, dtype=FLOAT32)
    for index, (old, new) in enumerate(zip(x.shape[1:3], sizes, strict=True)):
        if not isinstance(old, int) or not 0 < old * new <= _MAX_WEIGHTS:
            raise UnsupportedError("this kind of resizing on a dynamic or huge image (pin its shape with --input)")
        matrix = weights(index, old, new).astype(FLOAT32)
        x = move_axis(b, b.matmul(move_axis(b, x, 1 + index, -1), matrix.T), -1, 1 + index)
    return x


def _step(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, np.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def _normalized(weights: Array) -> Array:
    totals = weights.sum(1, keepdims=True)
    return np.asarray(weights / np.where(np.abs(totals) < 1e-35, 1, totals))


@reads("ResizeBicubic")
def bicubic(
    b: Builder, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    if not size.is_constant or not x.type.with_shape(x.shape[1:3]).is_static:
        b.note(f"bicubic resizing at dynamic sizes uses exact offsets; TensorFlow rounds them to 1/{_BICUBIC_STEPS}")
        return _resize("cubic")(b, x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    def weights(index: int, old: int, new: int) -> Array:
        shift = np.float32(0.5 if half_pixel_centers else 0)
        centers = (np.arange(new, dtype=FLOAT32) + shift) * _step(old, new, align_corners) - shift
        below = np.floor(centers)
        offsets = np.rint((centers - below) * _BICUBIC_STEPS) / _BICUBIC_STEPS
        taps = below.astype(int)[:, None] + np.arange(-1, 3)
        shares = _cubic(np.abs(offsets[:, None] - np.arange(-1, 3)), -0.5 if half_pixel_centers else -0.75)
        if half_pixel_centers:
            is_inside = (taps >= 0) & (taps < old)
            shares = _normalized(shares * is_inside)
        matrix = np.zeros((new, old))
        np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
        return matrix

    return _resample(b, x, size, weights)


@reads("ResizeArea")
def area(b: Builder, x: Value, size: Value, *, align_corners: bool = False) -> Value:
    def weights(index: int, old: int, new: int) -> Array:
        step = float(_step(old, new, align_corners))
        require(step > 0, "cannot align the corners of a single pixel")
        starts = np.arange(new)[:, None] * step
        edges = np.append(np.arange(old), np.inf)
        return np.asarray(np.diff(np.clip(edges, starts, starts + step)) / step)

    return _resample(b, x, size, weights)


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda distance: np.where(distance > radius, 0, np.sinc(distance) * np.sinc(distance / radius))


def _mitchell(d: Array) -> Array:
    far = ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9
    return np.where(d >= 2, 0, np.where(d >= 1, far, (7 / 6 * d - 2) * d * d + 8 / 9))


_KERNELS: dict[str, Callable[[Array], Array]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda distance: np.where(distance >= 1.5, 0, np.exp(-2 * distance**2)),
    "box": lambda distance: np.where(distance == 0.5, 0.5, distance < 0.5),
    "triangle": lambda distance: np.maximum(1 - distance, 0),
    "keyscubic": lambda distance: _cubic(distance, -0.5),
    "mitchellcubic": _mitchell,
}


@reads("ScaleAndTranslate")
def scale_and_translate(
    b: Builder,
    x: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    check_choice("kernel_type", kernel_type.lower(), list(_KERNELS))
    scales, shifts = (np.array(numbers(value, "a resizing's scale"), FLOAT32) for value in (scale, translation))
    require(scales.shape == shifts.shape == (2,) and (scales > 0).all(), "needs two positive scales and two shifts")

    def weights(index: int, old: int, new: int) -> Array:
        step = 1 / scales[index]
        centers = ((np.arange(new, dtype=FLOAT32) + 0.5) * step - step * shifts[index])[:, None]
        distances = np.abs((np.arange(old, dtype=FLOAT32) + 0.5 - centers) * (1 / max(step, 1) if antialias else 1))
        is_inside = (centers >= 0) & (centers <= old)
        return _normalized(_KERNELS[kernel_type.lower()](distances) * is_inside)

    return _resample(b, x, size, weights)
