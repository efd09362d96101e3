"""Resizing. Whatever Interp gets wrong is left to the expansion."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import Array, Builder, Node, Value, dims
from nnferry.ops.resize import picked_pixels
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_COORDINATES = {
    "asymmetric": "Asymmetric",
    "half_pixel": "HalfPixels",
    "pytorch_half_pixel": "PytorchHalfPixels",
    "align_corners": "AlignCorners",
}

# Interp's resizeType. Its cubic mode gets the first row and column wrong.
_FLOOR = 1
_LINEAR = 2
_ROUND = 4


def _is_spatial(node: Node) -> bool:
    x = node.input(0)
    roi = node.optional_input(3)
    return bool(x.is_float and min(node.attrs["axes"]) >= 2 and roi is None and not node.attrs["antialias"])


def _interp_settings(node: Node) -> tuple[int, str] | None:
    """The resizeType and the coordinates with which Interp gives this result, if there are any."""
    x = node.input(0)
    scales = node.optional_input(2)
    attrs = node.attrs
    if x.rank not in (3, 4) or not _is_spatial(node):
        return None
    if attrs["mode"] == "nearest":
        settings = itertools.product((_FLOOR, _ROUND), ("asymmetric", "half_pixel", "align_corners"))
        return next((setting for setting in settings if _picks_same_pixels(node, *setting)), None)
    is_exact = attrs["mode"] == "linear" and scales is None and attrs["coordinates"] in _COORDINATES
    return (_LINEAR, attrs["coordinates"]) if is_exact and not _may_keep_old_scale(node) else None


def _may_keep_old_scale(node: Node) -> bool:
    """In a branch or a loop, an Interp that is given its sizes at times samples with the scale of its previous run."""
    if node.graph is None or node.graph.owner is None or node.input(1).is_constant:
        return False
    sizes = zip(node.output.shape[2:], node.input(0).shape[2:], strict=True)
    return not all(isinstance(dims.exact_quotient(new, old), int) for new, old in sizes)


def _picks_same_pixels(node: Node, kind: int, coordinates: str) -> bool:
    """Interp's float32 arithmetic can land one pixel off, so it is replayed here."""
    x = node.input(0)
    scales = node.optional_input(2)
    attrs = node.attrs
    if scales is not None and not scales.is_constant:
        return False
    factors = [None] * len(attrs["axes"]) if scales is None else scales.elements()
    for axis, scale in zip(attrs["axes"], factors, strict=True):
        old = x.shape[axis]
        new = node.output.shape[axis]
        if not (isinstance(old, int) and isinstance(new, int)):
            # With a power of two there is no rounding, and one short axis shows the pattern of all.
            ratio = dims.exact_quotient(new, old)
            if ratio not in (1, 2, 4, 8, 16, 32) or scale not in (None, ratio):
                return False
            if "align_corners" in (coordinates, attrs["coordinates"]) or not isinstance(ratio, int):
                return False
            old = 4
            new = 4 * ratio
        wanted = picked_pixels(old, new, attrs["coordinates"], attrs["rounding"], scale)
        if not all(np.array_equal(wanted, pixels) for pixels in _interp_pixels(old, new, kind, coordinates)):
            return False
    return True


def _interp_pixels(old: int, new: int, kind: int, coordinates: str) -> list[Array]:
    """With and without a fused multiply-add, since processors differ."""
    single = np.float32
    old_span, new_span = (old - 1, new - 1) if coordinates == "align_corners" else (old, new)
    scale = single(old_span) / single(new_span) if new_span > 0 else single(0)
    offset = single(0.5) * scale - single(0.5) if coordinates == "half_pixel" else single(0)
    steps: list[Array] = [np.arange(new, dtype=single), np.arange(new, dtype=np.float64)]
    sources = [(positions * scale + offset).astype(single) for positions in steps]
    return [np.floor(source + single(0.499 if kind == _ROUND else 0)).clip(0, old - 1) for source in sources]


@RULES.on("resize")
def lift_resize_to_2d(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    others = node.inputs[1:]
    if x.rank != 3 or _interp_settings(node) is None:
        return None
    return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[2]), *others, axes=[3])[0], axes=[2])


@KERNELS.emits("resize", when=_interp_settings)
def resize(out: Emitter, node: Node) -> None:
    x, sizes = node.operands[:2]
    axes = node.attrs["axes"]
    settings = _interp_settings(node)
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
        positions = [x.rank + axes.index(axis) if axis in axes else axis for axis in (2, 3)]
        operands = [out.add("GatherV2", None, known, out.ints(positions))]
    out.define(node.output, out.add("Interp", ("Interp", parameters), out.packed(x), *operands), packed=True)
