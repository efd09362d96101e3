"""Normalisation, and a factor and a shift for each channel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.layout import Layout
from nnferry.formats.ncnn.writer.net import Blob, Settings
from nnferry.ir import Array, Builder, Node, Shape, Value, dims
from nnferry.ops.norms import scale_and_shift
from nnferry.ops.windows import static
from nnferry.passes.adapters import permuted
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def per_channel(out: Emitter, node: Node, x: Value, constant: Value) -> Array | None:
    """The constant as a vector, if it varies only along the first axis of the Mat in which the node has x."""
    mat, rank = out.layout(node).mat, node.output.rank
    if not constant.is_constant or not x.is_float or x.shape != node.output.shape or len(mat) > 3 or not rank:
        return None
    own = Layout.of((1,) * (rank - constant.rank) + constant.shape, out.plan.of_node(node))
    return constant.array().ravel() if own.mat[0] == constant.size == mat[0] else None


def scale_channels(out: Emitter, x: Blob, factors: Array, shifts: Array) -> Blob:
    """BatchNorm, unlike Scale, has a kernel for half precision."""
    arrays = [factors, np.zeros_like(factors), np.ones_like(factors), shifts]
    mat = x.mat if len(x.mat) <= 3 else (*x.mat[:2], dims.product(x.mat[2:]))
    return out.add("BatchNorm", [out.reshaped(x, mat)], {0: len(factors)}, weights=list(map(weights.bare, arrays)))


def _first_axis(node: Node) -> int | None:
    """Of those that are normalised, if they are the last."""
    axes, rank = node.attrs["axes"], node.output.rank
    return rank - len(axes) if axes and min(axes) == rank - len(axes) else None


def _affine_fits(node: Node, shape: Shape) -> bool:
    """Whether the scale and the bias are constants that vary only within this shape."""
    return all(
        x.is_constant and all(size in (1, wanted) for size, wanted in zip(x.shape[::-1], shape[::-1], strict=False))
        for x in node.operands[1:]
    )


def _is_trailing(node: Node) -> bool:
    if (first := _first_axis(node)) is None:
        return False
    sizes = node.output.shape[first:]
    is_static = all(isinstance(size, int) for size in sizes)
    return len(node.operands) == 1 or (is_static and _affine_fits(node, (1,) * first + sizes))


def _is_by_instance(node: Node) -> bool:
    shape = node.output.shape
    is_spatial = node.op == "layer_norm" and _first_axis(node) == 2 and isinstance(shape[1], int)
    return is_spatial and len(node.operands) > 1 and _affine_fits(node, (1, shape[1], *[1] * (len(shape) - 2)))


def _affine(node: Node, shape: Shape) -> list[weights.Stored]:
    given = [node.optional_input(position) for position in range(1, len(node.inputs))]
    arrays = [np.array(neutral) if x is None else x.array() for x, neutral in zip(given, (1, 0), strict=False)]
    return [weights.bare(np.broadcast_to(array, static(shape)).ravel()) for array in arrays] if any(given) else []


@RULES.on("layer_norm", "rms_norm")
def fit_norm(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    x, axes = node.input(0), node.attrs["axes"]
    if not axes or (x.shape == node.output.shape and (_is_trailing(node) or _is_by_instance(node))):
        return None
    if _first_axis(node) is None and x.shape == node.output.shape:
        return permuted(b, node, [*(axis for axis in range(x.rank) if axis not in axes), *sorted(axes)])
    bias = node.optional_input(2) if node.op == "layer_norm" else None
    return scale_and_shift(b, reapply(b, node, x)[0], node.optional_input(1), bias)


@KERNELS.emits("layer_norm", "rms_norm", when=_is_trailing)
def norm(out: Emitter, node: Node) -> None:
    first, mat = _first_axis(node) or 0, out.layout(node).mat
    sizes = node.output.shape[first:]
    if len(sizes) > 1 or len(mat) > 3 or not isinstance(mat[-1], int):
        mat = (dims.product(mat[: -len(sizes)]), dims.product(sizes))
    affine = _affine(node, (1,) * first + sizes)
    settings: Settings = {
        0: mat[-1] if isinstance(mat[-1], int) else 0,
        1: float(node.attrs["epsilon"]),
        2: bool(affine),
    }
    type = "LayerNorm" if node.op == "layer_norm" else "RMSNorm"
    out.result(node, out.add(type, [out.operand(node, 0, mat)], settings, weights=affine))


@KERNELS.emits("layer_norm", when=_is_by_instance)
def instance_norm(out: Emitter, node: Node) -> None:
    batch, channels, *spatial = node.output.shape
    assert isinstance(channels, int)
    layout = Layout((channels, dims.product(spatial[:-1]), spatial[-1]), batch)
    affine = _affine(node, (1, channels, *[1] * len(spatial)))
    settings: Settings = {0: channels, 1: float(node.attrs["epsilon"])}
    out.result(
        node, out.add("InstanceNorm", [out.view(node.input(0), layout)], settings, weights=affine), layout=layout
    )
