"""Upsampling and interpolation."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import reads
from nnferry.frontend.composites.pooling import max_unpool
from nnferry.ir import INT64, Builder, Dim, Value, require
from nnferry.ops.slicing import pad_or_crop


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
        height = sizes[0] - 1 if pad_out_h else sizes[0]
        width = sizes[1] - 1 if pad_out_w else sizes[1]
        return max_unpool(b, x, b.cast(mask, dtype=INT64), [height, width])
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
