"""Resampling images. Whatever these kernels get wrong is left to the expansions."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter
from nnferry.ir import OPS, Array, Builder, Node, Value, dims, op
from nnferry.ops.resize import picked_pixels
from nnferry.passes.rewrite import reapply

_COORDINATES = {
    "asymmetric": "Asymmetric",
    "half_pixel": "HalfPixels",
    "pytorch_half_pixel": "PytorchHalfPixels",
    "align_corners": "AlignCorners",
}
_FLOOR, _LINEAR, _ROUND = 1, 2, 4  # Interp's resizeType. Its cubic mode gets the first row and column wrong


def _is_spatial(node: Node) -> bool:
    x, _, _, roi = node.inputs
    return bool(x.is_float and min(node.attrs["axes"]) >= 2 and roi is None and not node.attrs["antialias"])


def _interp_settings(node: Node) -> tuple[int, str] | None:
    """The resizeType and the coordinates with which Interp gives this result, if there are any."""
    (x, _, scales, _), attrs = node.inputs, node.attrs
    if x.rank not in (3, 4) or not _is_spatial(node):
        return None
    if attrs["mode"] == "nearest":
        settings = itertools.product((_FLOOR, _ROUND), ("asymmetric", "half_pixel", "align_corners"))
        return next((setting for setting in settings if _picks_same_pixels(node, *setting)), None)
    is_exact = attrs["mode"] == "linear" and scales is None and attrs["coordinates"] in _COORDINATES
    return (_LINEAR, attrs["coordinates"]) if is_exact else None


def _picks_same_pixels(node: Node, kind: int, coordinates: str) -> bool:
    """Interp's float32 arithmetic can land one pixel off, so it is replayed here."""
    (x, _, scales, _), attrs = node.inputs, node.attrs
    if scales is not None and not scales.is_constant:
        return False
    factors = [None] * len(attrs["axes"]) if scales is None else scales.elements()
    for axis, scale in zip(attrs["axes"], factors, strict=True):
        old, new = x.shape[axis], node.output.shape[axis]
        if not (isinstance(old, int) and isinstance(new, int)):
            # With a power of two there is no rounding, and one short axis shows the pattern of all.
            ratio = dims.exact_quotient(new, old)
            if ratio not in (1, 2, 4, 8, 16, 32) or scale not in (None, ratio):
                return False
            if "align_corners" in (coordinates, attrs["coordinates"]) or not isinstance(ratio, int):
                return False
            old, new = 4, 4 * ratio
        wanted = picked_pixels(old, new, attrs["coordinates"], attrs["rounding"], scale)
        if not all(np.array_equal(wanted, pixels) for pixels in _interp_pixels(old, new, kind, coordinates)):
            return False
    return True


def _interp_pixels(old: int, new: int, kind: int, coordinates: str) -> list[Array]:
    """With and without a fused multiply-add, since processors differ."""
    single, pinned = np.float32, coordinates == "align_corners"
    scale = single(old - pinned) / single(new - pinned) if new > pinned else single(0)
    offset = single(0.5) * scale - single(0.5) if coordinates == "half_pixel" else single(0)
    steps: list[Array] = [np.arange(new, dtype=single), np.arange(new, dtype=np.float64)]
    sources = [(positions * scale + offset).astype(single) for positions in steps]
    return [np.floor(source + single(0.499 if kind == _ROUND else 0)).clip(0, old - 1) for source in sources]


@TARGET.rewrites("resize")
def one_axis(b: Builder, node: Node) -> Value | None:
    x, *others = node.inputs
    if x.rank != 3 or _interp_settings(node) is None:
        return None
    return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[2]), *others, axes=[3])[0], axes=[2])


@TARGET.emits("resize", when=_interp_settings)
def resize(out: Emitter, node: Node) -> None:
    (x, sizes, *_), axes, settings = node.inputs, node.attrs["axes"], _interp_settings(node)
    assert settings is not None
    parameters = {"resizeType": settings[0], "ctm": _COORDINATES[settings[1]]}
    height, width = node.output.shape[2:]
    if isinstance(height, int) and isinstance(width, int):
        parameters |= {"outputHeight": height, "outputWidth": width}
        operands = []
    elif axes == (2, 3):
        operands = [out.plain(sizes)]
    else:
        known = out.add("Concat", ("Axis", {"axis": 0}), out.shape(x), out.plain(sizes))
        operands = [out.add("GatherV2", None, known, out.ints([4 + axes.index(a) if a in axes else a for a in (2, 3)]))]
    out.define(node.output, out.add("Interp", ("Interp", parameters), out.packed(x), *operands), packed=True)


def _samples_natively(node: Node) -> bool:
    """Nearest rounds halves up, not to even, and reflection is treated as border."""
    return bool(node.output.rank == 4 and node.attrs["mode"] == "linear" and node.attrs["padding"] != "reflection")


@TARGET.emits("grid_sample", when=_samples_natively)
def grid_sample(out: Emitter, node: Node) -> None:
    parameters = {
        "mode": "BILINEAR",
        "paddingMode": "ZEROS" if node.attrs["padding"] == "zeros" else "CLAMP",
        "alignCorners": node.attrs["align_corners"],
    }
    operands = out.packed(node.input(0)), out.plain(node.inputs[1])
    out.define(node.output, out.add("GridSample", ("GridSample", parameters), *operands), packed=True)


op("mnn.roi_align", index_operands=(2,), foldable=False)(OPS["roi_align"].type_rule)


@TARGET.rewrites("roi_align")
def average_boxes(b: Builder, node: Node) -> Value | None:
    """ROIAlign's max mode differs from the IR's, and its average is NaN for a box too small to get a sample."""
    (x, boxes, images), attrs = node.inputs, node.attrs
    if attrs["mode"] != "avg":
        return None
    if attrs["sampling_ratio"] or not attrs["aligned"]:
        return b.apply("mnn.roi_align", x, boxes, images, **attrs)[0]
    low, high = b.emit("split", b.sub(b.mul(boxes, attrs["spatial_scale"]), 0.5), axis=1, sizes=[2, 2])
    has_area = b.reduce_all(b.greater(high, low), axes=[1])
    (pooled,) = b.apply("mnn.roi_align", x, b.where(has_area, boxes, [0, 0, 1, 1]), images, **attrs)
    return b.where(b.unsqueeze(has_area, axes=[2, 3]), pooled, 0)


@TARGET.emits("mnn.roi_align")
def roi_align(out: Emitter, node: Node) -> None:
    (x, boxes, images), attrs = node.inputs, node.attrs
    parameters = {
        "pooledHeight": attrs["size"][0],
        "pooledWidth": attrs["size"][1],
        "spatialScale": attrs["spatial_scale"],
        "samplingRatio": attrs["sampling_ratio"],
        "aligned": attrs["aligned"],
        "poolType": "AVEPOOL",
    }
    operands = out.packed(x), out.plain(boxes), out.plain(images)
    out.define(node.output, out.add("ROIAlign", ("RoiParameters", parameters), *operands), packed=True)
