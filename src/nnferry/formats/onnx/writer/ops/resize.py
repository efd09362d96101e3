"""Resizing."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.operands import SINGLE, dtypes
from nnferry.ir import FLOAT32, OPS, Builder, Node, TensorType, Value, dims, op
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_RESIZED = SINGLE | dtypes("i1 u1 i4")
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def _scales(node: Node) -> list[float] | None:
    """A scale for every axis, if there are any from which the runtime surely works out the right sizes."""
    x = node.input(0)
    scales = node.optional_input(2)
    if scales is not None and not scales.is_constant:
        return None
    found = [1.0] * x.rank
    for index, axis in enumerate(node.attrs["axes"]):
        old = x.shape[axis]
        new = node.output.shape[axis]
        ratio = dims.exact_quotient(new, old)
        scale: Any = ratio if scales is None else scales.elements()[index]
        if isinstance(ratio, int) and ratio > 0 and scale == ratio:
            found[axis] = float(ratio)
        elif scales is not None and isinstance(old, int) and int(np.float32(scale) * old) == int(scale * old) == new:
            found[axis] = scale
        else:
            return None
    return found


def _has_native_mapping(node: Node) -> bool:
    """The runtime takes unchanged sizes for a copy, whatever the scales."""
    x = node.input(0)
    scales = node.optional_input(2)
    if node.attrs["coordinates"] not in _COORDINATES or node.attrs["antialias"] or 0 in node.output.shape:
        return False
    if scales is None:
        return True
    factors = _scales(node)
    changes = zip(factors or (), x.shape, node.output.shape, strict=False)
    return factors is not None and all(scale == 1 or old != new for scale, old, new in changes)


def _follows_transpose(node: Node, perms: Collection[tuple[int, ...]]) -> bool:
    """Whether such a transpose is upstream, behind nothing but ops that it could be moved across."""
    pending = [node.input(0)]
    seen = set()
    while pending:
        producer = pending.pop().producer
        if producer is None or producer in seen:
            continue
        seen.add(producer)
        if producer.op == "transpose" and producer.attrs["perm"] in perms:
            return True
        if OPS[producer.op].axis_rule or producer.op in ("quantize", "dequantize"):
            pending += producer.operands
    return False


def _survives_optimizer(node: Node) -> bool:
    """The runtime moves layout transposes across a resize, even to axes for which it then has no kernel."""
    unsafe = {"nearest": [], "linear": [(0, 2, 3, 1)], "cubic": [(0, 2, 3, 1), (0, 3, 1, 2)]}[node.attrs["mode"]]
    return not (unsafe and _follows_transpose(node, unsafe))


def _fits_image_kernels(node: Node) -> bool:
    rank = node.output.rank
    axes = node.attrs["axes"]
    return (rank == 4 or (rank == 5 and node.attrs["mode"] != "cubic")) and min(axes) >= 2


def _resizes_natively(node: Node) -> bool:
    return _has_native_mapping(node) and _fits_image_kernels(node) and _survives_optimizer(node)


@op("onnx.resize_by_factors")
def resize_by_factors(x: Value, *, factors: tuple[int, ...], **attrs: Any) -> TensorType:
    """A resize that multiplies each size by a whole number, so that dynamic sizes need not be computed."""
    return x.type.with_shape(size * factor for size, factor in zip(x.shape, factors, strict=True))


@resize_by_factors.expansion
def _(b: Builder, x: Value, *, factors: tuple[int, ...], **attrs: Any) -> Value:
    return b.resize(x, [x.shape[axis] * factors[axis] for axis in attrs["axes"]], **attrs)


@RULES.on("resize")
def convert_resize_sizes_to_factors(b: Builder, node: Node) -> Value | None:
    x, sizes = node.operands[:2]
    if sizes.is_constant or x.dtype not in _RESIZED or not _resizes_natively(node):
        return None
    scales = _scales(node)
    if scales is None or not all(scale.is_integer() for scale in scales):
        return None
    return b.apply(resize_by_factors.name, x, factors=[int(scale) for scale in scales], **node.attrs)[0]


@KERNELS.emits(resize_by_factors.name, types=_RESIZED)
@KERNELS.emits("resize", types=_RESIZED, when=_resizes_natively)
def resize(out: Emitter, node: Node) -> None:
    attrs = node.attributes()
    scales = attrs.get("factors") or _scales(node)
    extent: list[Input] = [None, _all_sizes(out, node)] if scales is None else [np.array(scales, FLOAT32)]
    options: dict[str, Any] = {"mode": attrs["mode"], "coordinate_transformation_mode": attrs["coordinates"]}
    if attrs["mode"] == "nearest":
        options["nearest_mode"] = attrs["rounding"]
    elif attrs["mode"] == "cubic":
        options |= {"cubic_coeff_a": float(attrs["cubic_a"]), "exclude_outside": attrs["exclude_outside"]}
    out.result(node, "Resize", node.input(0), None, *extent, **options)


def _all_sizes(out: Emitter, node: Node) -> Input:
    """A size for every axis, since the runtime's optimiser overlooks the `axes` attribute."""
    x, sizes = node.operands[:2]
    axes = node.attrs["axes"]
    if node.output.type.is_static:
        return list(node.output.type.static_shape)
    if axes == tuple(range(axes[0], x.rank)):
        return out.step("Concat", out.step("Shape", x, end=axes[0]), out.cast(sizes), axis=0)
    return out.step("ScatterElements", out.step("Shape", x), list(axes), out.cast(sizes))


@RULES.on("resize")
def fit_resize_to_image_axes(b: Builder, node: Node) -> Value | list[Value] | None:
    x = node.input(0)
    axes = node.attrs["axes"]
    if not _has_native_mapping(node) or _fits_image_kernels(node):
        return None
    if x.rank == 3 and axes == (2,):
        return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[2]), *node.inputs[1:], axes=[3])[0], axes=[2])
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *sorted(axes)]
    return permuted(b, node, perm) if x.rank in (4, 5) and len(axes) == x.rank - 2 and perm != sorted(perm) else None
