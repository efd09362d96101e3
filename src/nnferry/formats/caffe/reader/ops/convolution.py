"""Convolution, pooling and resampling."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import max_pool_indices, max_unpool
from nnferry.ir import FLOAT32, INT64, Builder, Dim, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import pad_or_crop

_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")


def _per_axis(
    what: str, values: Sequence[int], height: int | None, width: int | None, count: int, default: int | None
) -> list[int]:
    """A setting given once, once for each axis, or as a height and a width."""
    if height is not None or width is not None:
        require(count == 2 and not values, f"{what}_h and {what}_w are for two axes, and cannot go with {what}")
        return [height or 0, width or 0]
    given = list(values) or ([] if default is None else [default])
    require(len(given) in (1, count), f"it needs its {what} once, or once for each of {count} axes")
    return given * (count // len(given))


@reads("Convolution", "Deconvolution", *_DEPTHWISE, param="convolution_param")
def convolution(
    b: Builder,
    first: Value,
    *others: Value,
    ctx: NodeContext,
    num_output: int,
    bias_term: bool,
    axis: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    dilation: Sequence[int],
    group: int | None = None,
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad_h: int | None = None,
    pad_w: int | None = None,
) -> list[Value]:
    """Several bottoms share the weights."""
    require(first.rank >= 3, f"it cannot convolve {first.type}")
    count, channels = first.rank - 2, first.shape[1]
    if axis % first.rank != 1 or not isinstance(channels, int):
        raise UnsupportedError("the channels must be axis 1, and of a fixed size")
    groups = group if group is not None else channels if ctx.layer.type in _DEPTHWISE else 1
    require(
        groups > 0 and channels % groups == 0 == num_output % groups,
        f"{groups} groups do not divide {channels} and {num_output} channels",
    )
    transposed = ctx.layer.type == "Deconvolution"
    sides = (channels, num_output // groups) if transposed else (num_output, channels // groups)
    kernel = _per_axis("kernel", kernel_size, kernel_h, kernel_w, count, None)
    weight, bias = ctx.blobs([*sides, *kernel], [num_output] if bias_term else None)
    attrs = {
        "strides": _per_axis("stride", stride, stride_h, stride_w, count, 1),
        "dilations": _per_axis("dilation", dilation, None, None, count, 1),
        "pads": _per_axis("pad", pad, pad_h, pad_w, count, 0) * 2,
        "groups": groups,
    }
    return [b.apply("conv_transpose" if transposed else "conv", x, weight, bias, **attrs)[0] for x in (first, *others)]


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
        return _per_axis(what, [] if value is None else [value], height, width, 2, default)

    require(x.rank == 4, f"it cannot pool {x.type}")
    strides, pads = setting("stride", stride, stride_h, stride_w, 1), setting("pad", pad, pad_h, pad_w, 0)
    if global_pooling:
        require(
            strides == [1, 1] and not any([*pads, kernel_size, kernel_h, kernel_w]), "a global pool takes no window"
        )
        return [_pooled(b, x, pool, None)]
    kernel, rounds_up = setting("kernel", kernel_size, kernel_h, kernel_w, None), ceil_mode and round_mode == "CEIL"
    window = _window(x, kernel, strides, pads, rounds_up)
    mask = [b.cast(max_pool_indices(b, x, **window), dtype=FLOAT32)] if ctx.tops == 2 and pool == "MAX" else []
    return [_pooled(b, x, pool, window), *mask]


def _window(
    x: Value, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], rounds_up: bool
) -> dict[str, object]:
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


def _pooled(b: Builder, x: Value, method: str, window: dict[str, object] | None) -> Value:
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
        kernel = [-(-size // bins) for size in sizes]
        pads = [(span * bins - size + 1) // 2 for span, size in zip(kernel, sizes, strict=True)]
        levels.append(_pooled(b, x, pool, _window(x, kernel, kernel, pads, True)))
    rows = [reshape_to(b, level, [x.shape[0], dims.product(level.shape[1:])]) for level in levels]
    return levels[0] if pyramid_height == 1 else b.concat(*rows, axis=1)


@reads("Upsample", param="upsample_param")
def upsample(
    b: Builder,
    x: Value,
    mask: Value | None = None,
    *,
    pad_out_h: bool,
    pad_out_w: bool,
    scale: float | None = None,
    scale_h: int | None = None,
    scale_w: int | None = None,
    upsample_h: int | None = None,
    upsample_w: int | None = None,
) -> Value:
    """With a pooling mask it is SegNet's unpooling; without, it repeats pixels as in YOLO's ports."""
    require(x.rank == 4, f"it cannot upsample {x.type}")
    if upsample_h and upsample_w and mask is not None:
        return max_unpool(b, x, b.cast(mask, dtype=INT64), [upsample_h, upsample_w])
    factors = [scale_h or scale or 0, scale_w or scale or 0]
    if not all(1 <= factor < 2**16 and factor % 1 == 0 for factor in factors):
        raise UnsupportedError("it needs a whole scale, written out: Caffe's forks disagree on all else")
    sizes = [size * int(factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
    if mask is not None:
        return max_unpool(b, x, b.cast(mask, dtype=INT64), [sizes[0] - pad_out_h, sizes[1] - pad_out_w])
    require(not any([pad_out_h, pad_out_w, upsample_h, upsample_w]), "these settings need a pooling mask")
    return b.resize(x, sizes, axes=(2, 3), mode="nearest", coordinates="asymmetric")


@reads("Interp", param="interp_param")
def interp(
    b: Builder,
    x: Value,
    like: Value | None = None,
    *,
    pad_beg: int,
    pad_end: int,
    height: int | None = None,
    width: int | None = None,
    zoom_factor: int | None = None,
    shrink_factor: int | None = None,
) -> Value:
    """DeepLab's bilinear resize, which aligns the corners."""
    require(x.rank == 4 and max(pad_beg, pad_end) <= 0, "it needs rank 4, and can only crop")
    x = pad_or_crop(b, x, [0, 0, pad_beg, pad_beg, 0, 0, pad_end, pad_end])
    sizes: Sequence[Dim]
    if like is not None:
        sizes = like.shape[2:]
    elif zoom_factor or shrink_factor:
        sizes = [(size - 1) // (shrink_factor or 1) * (zoom_factor or 1) + 1 for size in x.shape[2:]]
    else:
        require(height and width, "it needs a size or a factor")
        sizes = [height or 0, width or 0]
    return b.resize(x, list(sizes), axes=(2, 3), mode="linear", coordinates="align_corners")
