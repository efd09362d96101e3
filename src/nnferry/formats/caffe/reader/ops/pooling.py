"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.ops.convolution import per_axis
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import max_pool_indices
from nnferry.frontend.composites.roi_pooling import max_roi_pool, position_sensitive_roi_pool
from nnferry.ir import FLOAT32, Builder, Value, dims, require
from nnferry.ops.movement import reshape_to

if TYPE_CHECKING:
    from nnferry.ir.op_methods import MaxPoolAttributes

_MAX_BINS = 4096


@reads("Pooling", param="pooling_param")
def pooling(
    b: Builder,
    x: Value,
    *,
    ctx: NodeContext,
    pool: str,
    global_pooling: bool,
    round_mode: str,
    ceil_mode: bool,
    kernel_size: int | None = None,
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride: int | None = None,
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad: int | None = None,
    pad_h: int | None = None,
    pad_w: int | None = None,
) -> list[Value]:
    def setting(what: str, value: int | None, height: int | None, width: int | None, default: int | None) -> list[int]:
        return per_axis(what, [] if value is None else [value], height, width, 2, default)

    require(x.rank == 4, f"it cannot pool {x.type}")
    strides = setting("stride", stride, stride_h, stride_w, 1)
    pads = setting("pad", pad, pad_h, pad_w, 0)
    if global_pooling:
        require(
            strides == [1, 1] and not any([*pads, kernel_size, kernel_h, kernel_w]), "a global pool takes no window"
        )
        return [_pooled(b, x, pool, None)]
    kernel = setting("kernel", kernel_size, kernel_h, kernel_w, None)
    rounds_up = ceil_mode and round_mode == "CEIL"
    window = _window(x, kernel, strides, pads, rounds_up)
    mask = [b.cast(max_pool_indices(b, x, **window), dtype=FLOAT32)] if ctx.tops == 2 and pool == "MAX" else []
    return [_pooled(b, x, pool, window), *mask]


def _window(
    x: Value, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], rounds_up: bool
) -> MaxPoolAttributes:
    require(
        min(*kernel, *strides) > 0 and all(p < k for p, k in zip(pads, kernel, strict=True)),
        "its window is empty, or all padding",
    )
    for size, span, step in zip(x.shape[2:], kernel, strides, strict=True):
        last_start = dims.ceil_div(size - span, step) * step
        if rounds_up and not any(pads) and span < step and not dims.surely_le(last_start + 1, size):
            raise UnsupportedError(f"in size {size}, Caffe puts a last window outside the image, where it has no value")
    return {
        "kernel": tuple(kernel),
        "strides": tuple(strides),
        "dilations": (1, 1),
        "pads": (*pads, *pads),
        "ceil_mode": rounds_up,
    }


def _pooled(b: Builder, x: Value, method: str, window: MaxPoolAttributes | None) -> Value:
    if method == "MAX":
        return b.max_pool(x, **window) if window else b.reduce_max(x, axes=[2, 3])
    if method == "AVE":
        return b.average_pool(x, count_pads=True, **window) if window else b.reduce_mean(x, axes=[2, 3])
    raise UnsupportedError(f"{method} pooling is not supported")


@reads("SPP", param="spp_param")
def spatial_pyramid(b: Builder, x: Value, *, pyramid_height: int, pool: str) -> Value:
    require(x.rank == 4 and 0 < pyramid_height < 16, f"it cannot build {pyramid_height} levels on {x.type}")
    sizes = [size for size in x.shape[2:] if isinstance(size, int)]
    if len(sizes) < 2:
        raise UnsupportedError("its windows depend on the image's size; pin that with --input")
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        kernel = [math.ceil(size / bins) for size in sizes]
        pads = [(span * bins - size + 1) // 2 for span, size in zip(kernel, sizes, strict=True)]
        levels.append(_pooled(b, x, pool, _window(x, kernel, kernel, pads, True)))
    rows = [reshape_to(b, level, [x.shape[0], dims.product(level.shape[1:])]) for level in levels]
    return levels[0] if pyramid_height == 1 else b.concat(*rows, axis=1)


@reads("ROIPooling", param="roi_pooling_param")
def roi_pooling(b: Builder, x: Value, regions: Value, *, pooled_h: int, pooled_w: int, spatial_scale: float) -> Value:
    require(x.rank == 4 and max(pooled_h, pooled_w) <= _MAX_BINS, f"it cannot pool {x.type} to {pooled_h}x{pooled_w}")
    return max_roi_pool(b, x, b.reshape(regions, [-1, 5]), (pooled_h, pooled_w), spatial_scale)


@reads("PSROIPooling", param="psroi_pooling_param")
def psroi_pooling(
    b: Builder, x: Value, regions: Value, *, spatial_scale: float, output_dim: int, group_size: int
) -> Value:
    fits = x.rank == 4 and output_dim > 0 and group_size > 0 and x.shape[1] == output_dim * group_size**2
    require(fits, f"{x.type} does not hold {output_dim} channels for each of {group_size}x{group_size} bins")
    return position_sensitive_roi_pool(b, x, b.reshape(regions, [-1, 5]), group_size, spatial_scale)
