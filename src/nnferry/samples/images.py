"""An image file as a calibration sample: (RGB or grey pixel - mean) * scale, resized to the model's input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import FLOAT32, Array, Value
from nnferry.options import QuantizeOptions

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_normalized(options: QuantizeOptions) -> bool:
    return bool(_numbers(options.image_mean, "mean").any() or (_numbers(options.image_scale, "scale") != 1).any())


def _numbers(given: Any, what: str) -> Array:
    try:
        numbers = np.asarray(given, FLOAT32)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim > 1 or not numbers.size or not np.isfinite(numbers).all():
        raise UsageError(f"the image {what} is a number, or one for each channel, not {given!r}")
    return numbers


def read_image(path: Path, options: QuantizeOptions, inputs: Sequence[Value]) -> dict[str, Array]:
    value = inputs[0] if len(inputs) == 1 else None
    if value is None or value.rank not in (3, 4) or not {value.shape[-3], value.shape[-1]} & set(_MODES):
        listed = ", ".join(f"{item.name} {item.type}" for item in inputs)
        raise Error(f"images calibrate a model with one input of 1, 3 or 4 channels, but it takes {listed}; use .npz")
    channels_first = value.shape[-3] in _MODES
    sizes: Sequence[Any] = value.shape[-3:]
    channels, height, width = sizes if channels_first else (sizes[2], *sizes[:2])
    mean, scale = _numbers(options.image_mean, "mean"), _numbers(options.image_scale, "scale")
    if not {mean.size, scale.size} <= {1, channels}:
        raise UsageError(
            f"input {value.name} has {channels} channels, so the image mean and scale need 1 or {channels}"
        )
    pixels = (_pixels(path, channels, height, width) - mean) * scale
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    batch = [size if isinstance(size, int) else 1 for size in value.shape[:-3]]
    return {value.name or "": np.broadcast_to(pixels, (*batch, *pixels.shape))}


def _pixels(path: Path, channels: int, height: object, width: object) -> Array:
    """[height, width, channels]. A dynamic size keeps the image's own."""
    try:
        from PIL import Image
    except ImportError as error:
        raise Error('reading images needs Pillow; install it with: pip install "nnferry[images]"') from error
    try:
        with Image.open(path) as image:
            size = width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height
            resized = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"cannot read the calibration image {path}: {error}") from error
    return np.asarray(resized, FLOAT32).reshape(size[1], size[0], channels)
