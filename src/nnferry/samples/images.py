"""A picture as a sample: (RGB or grey pixel - mean) * scale, upright and resized to the model's input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import FLOAT32, Array, Value
from nnferry.options import PixelOptions

SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L")


def read_image(path: Path, options: PixelOptions, inputs: Sequence[Value]) -> dict[str, Array]:
    value = inputs[0] if len(inputs) == 1 else None
    if value is None or value.rank not in (3, 4) or not {value.shape[-3], value.shape[-1]} & set(_MODES):
        listed = ", ".join(f"{item.name} {item.type}" for item in inputs)
        raise Error(f"images are for a model with one input of 1, 3 or 4 channels, but it takes {listed}; use .npz")
    channels_first = value.shape[-3] in _MODES and not options.camera
    sizes: Sequence[Any] = value.shape[-3:]
    channels, height, width = sizes if channels_first else (sizes[2], *sizes[:2])
    mean, scale = np.asarray(options.mean, FLOAT32), np.asarray(options.scale, FLOAT32)
    if not {mean.size, scale.size} <= {1, channels}:
        raise UsageError(
            f"input {value.name} has {channels} channels, so the image mean and scale need 1 or {channels}"
        )
    pixels = _pixels(path, channels, height, width)
    if (options.camera or options.order) == "bgr":
        pixels = np.concatenate([pixels[..., 2::-1], pixels[..., 3:]], axis=-1)
    pixels = (pixels - mean) * scale
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    batch = [size if isinstance(size, int) else 1 for size in value.shape[:-3]]
    return {value.name or "": np.broadcast_to(pixels, (*batch, *pixels.shape))}


def _pixels(path: Path, channels: int, height: object, width: object) -> Array:
    """[height, width, channels]. A dynamic size keeps the image's own."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise Error('reading images needs Pillow; install it with: pip install "nnferry[images]"') from error
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode in _DEEP_MODES:  # Pillow would clip these at 255
                image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
            if image.mode == "F":
                raise ValueError("its pixels are floats, of no known range; save it as .npy")
            if image.has_transparency_data:
                image = image.convert("RGBA")
            size = width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height
            resized = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"cannot read the image {path}: {error}") from error
    return np.asarray(resized, FLOAT32).reshape(size[1], size[0], channels)
