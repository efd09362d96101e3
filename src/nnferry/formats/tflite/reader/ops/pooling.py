"""Pools. The two resize operators are here too."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.ops.convolution import channels_first, channels_last, pads_of
from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import resize_images
from nnferry.ir import Builder, Value


def _pool(pool: Callable[..., Value]) -> Callable[..., Value]:
    def read(
        b: Builder, x: Value, *, padding: str, stride_h: int, stride_w: int, filter_height: int, filter_width: int
    ) -> Value:
        window = {"kernel": (filter_height, filter_width), "strides": (stride_h, stride_w), "dilations": (1, 1)}
        return channels_last(b, pool(b, channels_first(b, x), **window, pads=pads_of(padding)))

    return read


reads("MAX_POOL_2D", options="Pool2D")(_pool(lambda b, x, **window: b.max_pool(x, **window)))
reads("AVERAGE_POOL_2D", options="Pool2D")(_pool(lambda b, x, **window: b.average_pool(x, **window)))
reads("L2_POOL_2D", options="Pool2D")(_pool(lambda b, x, **window: b.sqrt(b.average_pool(b.square(x), **window))))


def _resize(mode: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
        return resize_images(b, x, size, mode, align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    return read


reads("RESIZE_BILINEAR")(_resize("linear"))
reads("RESIZE_NEAREST_NEIGHBOR", numbers="copies")(_resize("nearest"))
