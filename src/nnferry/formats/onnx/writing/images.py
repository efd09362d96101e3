"""Resizing, sampling and box suppression."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.writing.emitter import Emitter, Input
from nnferry.formats.onnx.writing.target import SINGLE, TARGET, kernel, types
from nnferry.ir import FLOAT32, Builder, Node, Value, dims
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import reapply

_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def _scales(node: Node) -> list[float] | None:
    """Scales for the resized axes, if there are any from which the runtime surely works out the right sizes."""
    x, _, scales, _ = node.inputs
    if scales is not None and not scales.is_constant:
        return None
    found = []
    for index, axis in enumerate(node.attrs["axes"]):
        old, new = x.shape[axis], node.output.shape[axis]
        ratio = dims.exact_quotient(new, old)
        scale = ratio if scales is None else scales.elements()[index]
        if isinstance(ratio, int) and ratio > 0 and scale == ratio:
            found.append(float(ratio))
        elif scales is not None and isinstance(old, int) and int(np.float32(scale) * old) == int(scale * old) == new:
            found.append(scale)
        else:
            return None
    return found


def _has_native_mapping(node: Node) -> bool:
    """The runtime takes unchanged sizes for a copy, whatever the scales."""
    x, _, scales, _ = node.inputs
    if node.attrs["coordinates"] not in _COORDINATES or node.attrs["antialias"] or 0 in node.output.shape:
        return False
    if scales is None:
        return True
    factors = _scales(node)
    pairs = zip(node.attrs["axes"], factors or (), strict=False)
    return factors is not None and all(scale == 1 or x.shape[axis] != node.output.shape[axis] for axis, scale in pairs)


def _fits_image_kernels(node: Node) -> bool:
    rank, axes = node.output.rank, node.attrs["axes"]
    return (rank == 4 or (rank == 5 and node.attrs["mode"] != "cubic")) and min(axes) >= 2


@kernel("resize", SINGLE | types("i1 u1 i4"), when=lambda node: _has_native_mapping(node) and _fits_image_kernels(node))
def resize(out: Emitter, node: Node) -> None:
    x, attrs, factors = node.inputs[0], node.attrs, _scales(node)
    if factors is None:
        extent: list[Input] = [None, _all_sizes(out, node)]
    else:
        extent = [np.array([dict(zip(attrs["axes"], factors, strict=True)).get(a, 1) for a in range(x.rank)], FLOAT32)]
    options = {
        "nearest": {"nearest_mode": attrs["rounding"]},
        "cubic": {"cubic_coeff_a": float(attrs["cubic_a"]), "exclude_outside": attrs["exclude_outside"]},
    }.get(attrs["mode"], {})
    mapping = {"mode": attrs["mode"], "coordinate_transformation_mode": attrs["coordinates"]}
    out.result(node, "Resize", x, None, *extent, **mapping, **options)


def _all_sizes(out: Emitter, node: Node) -> Input:
    """A size for every axis, since the runtime's optimiser overlooks the `axes` attribute."""
    x, sizes, axes = *node.inputs[:2], node.attrs["axes"]
    if node.output.type.is_static:
        return list(node.output.type.static_shape)
    if axes == tuple(range(axes[0], x.rank)):
        return out.step("Concat", out.step("Shape", x, end=axes[0]), out.cast(sizes), axis=0)
    return out.step("ScatterElements", out.step("Shape", x), list(axes), out.cast(sizes))


@TARGET.rewrites("resize")
def resize_as_image(b: Builder, node: Node) -> Value | list[Value] | None:
    x, axes = node.inputs[0], node.attrs["axes"]
    if not _has_native_mapping(node) or _fits_image_kernels(node):
        return None
    if x.rank == 3 and axes == (2,):
        return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[2]), *node.inputs[1:], axes=[3])[0], axes=[2])
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *sorted(axes)]
    return permuted(b, node, perm) if x.rank in (4, 5) and len(axes) == x.rank - 2 and perm != sorted(perm) else None


def _samples_natively(node: Node) -> bool:
    return node.output.rank == 4 or (node.output.rank == 5 and node.attrs["mode"] != "cubic")


@kernel("grid_sample", SINGLE, when=_samples_natively)
def grid_sample(out: Emitter, node: Node) -> None:
    mode, padding, corners = (node.attrs[name] for name in ("mode", "padding", "align_corners"))
    out.result(node, "GridSample", *node.inputs, mode=mode, padding_mode=padding, align_corners=corners)


@kernel("roi_align", types("f4 f8"))
def roi_align(out: Emitter, node: Node) -> None:
    (x, boxes, images), attrs = node.inputs, node.attrs
    out.result(
        node,
        "RoiAlign",
        x,
        boxes,
        out.cast(images),
        mode=attrs["mode"],
        output_height=attrs["size"][0],
        output_width=attrs["size"][1],
        sampling_ratio=attrs["sampling_ratio"],
        spatial_scale=float(attrs["spatial_scale"]),
        coordinate_transformation_mode="half_pixel" if attrs["aligned"] else "output_half_pixel",
    )


@kernel("nms", types("f4"))
def nms(out: Emitter, node: Node) -> None:
    boxes, scores, limit, *thresholds = node.inputs
    out.result(node, "NonMaxSuppression", boxes, scores, out.cast(limit), *thresholds)
