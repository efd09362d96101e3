"""Pools over one to three spatial axes, with or without a batch axis."""

from __future__ import annotations

import math
from typing import Any

from nnferry.formats.torch.reader.overloads import Ints, Sizes
from nnferry.formats.torch.reader.table import as_dims, aten, batched, like_batch, per_axis
from nnferry.frontend.composites.pooling import adaptive_max_pool_indices, adaptive_pool, max_pool_indices, max_unpool
from nnferry.ir import Builder, Dim, Value, require
from nnferry.ops.windows import pad_spatial, window_counts


def _window(count: int, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel": tuple(per_axis(kernel, count)),
        "strides": tuple(per_axis(stride or kernel, count)),
        "dilations": tuple(per_axis(dilation, count)),
        "pads": tuple(per_axis(padding, count)) * 2,
        "ceil_mode": ceil_mode,
    }


def _mean_by(b: Builder, x: Value, window: dict[str, Any], divisor: int) -> Value:
    """Sums over whole windows of a tensor padded with zeros, divided by a given number."""
    require(divisor != 0, "the divisor cannot be 0")
    count = x.rank - 2
    sizes = x.shape[2:]
    windows = zip(
        window_counts(sizes, **window), window["strides"], window["kernel"], window["pads"], sizes, strict=False
    )
    ends = [(number - 1) * stride + kernel - before - size for number, stride, kernel, before, size in windows]
    x = pad_spatial(b, x, [*window["pads"][:count], *ends])
    unpadded: dict[str, Any] = window | {"pads": (0,) * 2 * count, "ceil_mode": False}
    mean = b.average_pool(x, **unpadded)
    return b.mul(mean, math.prod(window["kernel"]) / divisor)


def _sizes(b: Builder, output_size: Sizes, count: int) -> list[Dim]:
    return as_dims(b, per_axis(output_size, count))


def _pools(count: int) -> None:
    @aten(f"max_pool{count}d_with_indices")
    def with_indices(
        b: Builder,
        x: Value,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Value, ...]:
        window = _window(count, kernel_size, stride, padding, dilation, ceil_mode)
        whole = batched(b, x, count)
        results = b.max_pool(whole, **window), max_pool_indices(b, whole, **window)
        return tuple(like_batch(b, y, x, count) for y in results)

    @aten(f"max_pool{count}d")
    def max_pool(
        b: Builder,
        x: Value,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> Value:
        window = _window(count, kernel_size, stride, padding, dilation, ceil_mode)
        return like_batch(b, b.max_pool(batched(b, x, count), **window), x, count)

    @aten(f"avg_pool{count}d")
    def avg_pool(
        b: Builder,
        x: Value,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        window = _window(count, kernel_size, stride, padding, [1], ceil_mode)
        whole = batched(b, x, count)
        if divisor_override is not None:
            return like_batch(b, _mean_by(b, whole, window, divisor_override), x, count)
        return like_batch(b, b.average_pool(whole, count_pads=count_include_pad and any(padding), **window), x, count)

    @aten(f"adaptive_avg_pool{count}d", f"_adaptive_avg_pool{count}d")
    def adaptive_average(b: Builder, x: Value, output_size: Sizes) -> Value:
        return like_batch(b, adaptive_pool(b, batched(b, x, count), _sizes(b, output_size, count), "average"), x, count)

    @aten(f"adaptive_max_pool{count}d")
    def adaptive_max(b: Builder, x: Value, output_size: Sizes) -> tuple[Value, ...]:
        whole = batched(b, x, count)
        sizes = _sizes(b, output_size, count)
        results = adaptive_pool(b, whole, sizes, "max"), adaptive_max_pool_indices(b, whole, sizes)
        return tuple(like_batch(b, y, x, count) for y in results)

    if count > 1:

        @aten(f"max_unpool{count}d")
        def unpool(
            b: Builder, x: Value, indices: Value, output_size: Sizes, stride: Ints = (), padding: Ints = ()
        ) -> Value:
            whole = max_unpool(b, batched(b, x, count), batched(b, indices, count), _sizes(b, output_size, count))
            return like_batch(b, whole, x, count)


for _count in (1, 2, 3):
    _pools(_count)
