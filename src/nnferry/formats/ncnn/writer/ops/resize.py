"""Resizing the last one or two axes of an image."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.ir import FLOAT32, INT64, Array, Dim, Node, Sym, dims
from nnferry.ops.resize import picked_pixels, same_pixels

KERNELS: Kernels[Emitter] = Kernels()

_KINDS = {"nearest": 1, "linear": 2, "cubic": 3}
_FEWEST_PIXELS = {"linear": 2, "cubic": 4}  # or it reads outside the image
_LONGEST_TRIED = 1 << 14


def _spatial_axes(node: Node) -> range:
    """Those that the layer has. It takes rows too, whose height may then be anything."""
    x = node.input(0)
    return range(2, 4) if x.rank == 4 and (2 in node.attrs["axes"] or x.shape[2] != 1) else range(x.rank - 1, x.rank)


def _interpolates(node: Node) -> bool:
    x, _, scales, roi = node.inputs
    attrs = node.attrs
    if (
        not x
        or x.rank not in (3, 4)
        or min(attrs["axes"]) < 2
        or roi
        or attrs["antialias"]
        or (scales and not scales.is_constant)
    ):
        return False
    factors = dict(zip(attrs["axes"], scales.elements(), strict=True)) if scales else {}
    is_right = _picks_alike if attrs["mode"] == "nearest" else _blends_alike
    return all(
        is_right(node, x.shape[axis], node.output.shape[axis], factors.get(axis)) for axis in _spatial_axes(node)
    )


def _picks_alike(node: Node, old: Dim, new: Dim, scale: float | None) -> bool:
    if isinstance(old, int) and isinstance(new, int):
        wanted = picked_pixels(old, new, node.attrs["coordinates"], node.attrs["rounding"], scale)
        return bool((_nearest_pixels(old, new) == wanted).all())
    if old == 1:
        return True
    ratio = dims.exact_quotient(new, old)
    if not isinstance(ratio, int) or not same_pixels(node, coordinates="asymmetric", rounding="floor"):
        return False
    return bool((_nearest_pixels(_LONGEST_TRIED, _LONGEST_TRIED * ratio)[::ratio] == np.arange(_LONGEST_TRIED)).all())


def _nearest_pixels(old: int, new: int) -> Array:
    return np.asarray(
        np.minimum((np.arange(new, dtype=FLOAT32) * (np.float32(old) / np.float32(new))).astype(INT64), old - 1)
    )


def _blends_alike(node: Node, old: Dim, new: Dim, scale: float | None) -> bool:
    mode, coordinates = node.attrs["mode"], node.attrs["coordinates"]
    if mode == "cubic" and (node.attrs["cubic_a"] != -0.75 or node.attrs["exclude_outside"] or isinstance(old, Sym)):
        return False
    if dims.surely_le(old, _FEWEST_PIXELS[mode] - 1):
        return False
    if scale is not None and not _is_ratio(scale, old, new):
        return False
    is_centered = coordinates in ("half_pixel", "half_pixel_symmetric")
    return is_centered or (coordinates in ("pytorch_half_pixel", "align_corners") and new != 1)


def _is_ratio(scale: float, old: Dim, new: Dim) -> bool:
    if isinstance(old, int) and isinstance(new, int):
        return bool(np.float32(new / old) == scale)
    return scale == int(scale) and new == old * int(scale)


@KERNELS.emits("resize", when=_interpolates)
def resize(out: Emitter, node: Node) -> None:
    count = len(_spatial_axes(node))
    old, new = ((dims.product(x.shape[1:-count]), *x.shape[-count:]) for x in (node.input(0), node.output))
    bottoms = [out.operand(node, 0, old)]
    settings: Settings = {0: _KINDS[node.attrs["mode"]], 6: node.attrs["coordinates"] == "align_corners"}
    sizes, ratios = new[:0:-1], list(map(dims.exact_quotient, new[:0:-1], old[:0:-1]))
    if all(isinstance(size, int) for size in sizes):
        settings |= {key: size for key, size in zip((4, 3), (*sizes, 1), strict=False) if isinstance(size, int)}
    elif all(isinstance(ratio, int) for ratio in ratios):
        settings |= {key: float(ratio) for key, ratio in zip((2, 1), ratios, strict=False) if isinstance(ratio, int)}
    else:
        settings[9] = out.sizes.expression(sizes, bottoms)
    out.result(node, out.add("Interp", bottoms, settings, new))
