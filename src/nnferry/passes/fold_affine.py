"""Fold multiplications and additions of constants into each other, and into the layer before or after them.

This is how batch normalisation, biases and scales disappear.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops import WEIGHTED
from nnferry.ops.movement import along_axis
from nnferry.ops.norms import scale_and_shift
from nnferry.ops.quantization import stored_form
from nnferry.passes.algebra import feeds_a_threshold
from nnferry.passes.movement import moves_behind, replay
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_SMALL_ELEMENTS = 1 << 16
_SCALINGS: Final = ("mul", "div")


def _constant_operand(node: Node) -> Value | None:
    """The small, finite float constant of `x * c`, `x / c` or `x + c`, if it does not enlarge x."""
    x, constant = node.operands
    if not x.is_float or constant.weights is None or constant.weights.size > _SMALL_ELEMENTS:
        return None
    if x.shape != node.output.shape or node.attrs:
        return None
    data = constant.array()
    return constant if np.isfinite(data).all() and (node.op != "div" or _is_moderate(constant)) else None


def _is_moderate(constant: Value) -> bool:
    """Far enough from 0 and from overflow to be inverted or multiplied by another such number."""
    size = np.abs(constant.array())
    limit = np.finfo(constant.dtype).max ** 0.25
    return bool(((size > 1 / limit) & (size < limit)).all())


def _factor(b: Builder, node: Node, constant: Value) -> Value:
    return b.reciprocal(constant) if node.op == "div" else constant


def _per_channel(b: Builder, constant: Value, x: Value, axis: int) -> Value | None:
    """The constant as a vector along one of x's axes, if it varies along no other."""
    shape = (1,) * (x.rank - constant.rank) + constant.shape
    if any(size != 1 for other, size in enumerate(shape) if other != axis) or not isinstance(x.shape[axis], int):
        return None
    return b.broadcast_to(b.flatten(constant), [x.shape[axis]])


def _may_rewrite(weight: Value) -> bool:
    """Scaling weights that another node shares would store them twice."""
    return weight.weights is not None and (len(weight.uses) == 1 or weight.weights.size <= _SMALL_ELEMENTS // 16)


def _scaled_outputs(b: Builder, layer: Node, factors: Value) -> Value:
    weight = layer.input(1)
    if layer.op != "conv_transpose":
        return b.mul(weight, along_axis(b, factors, 0, weight.rank))
    groups = layer.attrs["groups"]
    inputs, outputs = weight.shape[:2]
    factors = b.broadcast_to(b.reshape(factors, [groups, 1, outputs]), [groups, inputs // groups, outputs])
    return b.mul(weight, b.reshape(factors, [inputs, outputs, *[1] * (weight.rank - 2)]))


def _rescaled_integers(b: Builder, layer: Node, factors: Value) -> Value | None:
    """Quantisation-aware training leaves a batch norm after the convolution, which would keep it from integers."""
    weight = layer.input(1)
    data, params = stored_form(weight) or (None, None)
    if data is None or params is None or params.axis or params.block_size or len(weight.uses) > 1:
        return None
    if layer.op != "conv" or not layer.input(0).made_by("dequantize") or not (factors.array() > 0).all():
        return None
    scale = params.scale * factors.array()
    zero = np.broadcast_to(params.zero_point, scale.shape).copy()
    return b.dequantize(data, params=params._replace(scale=scale, zero_point=zero, axis=0))


@RULES.on("add", *_SCALINGS)
def fold_into_layer_before(b: Builder, node: Node) -> Value | None:
    layer = node.input(0).only_made_by(*WEIGHTED)
    if layer is None or (constant := _constant_operand(node)) is None:
        return None
    x, weight = layer.operands[:2]
    bias = layer.optional_input(2)
    vector = _per_channel(b, constant, node.output, node.output.rank - 1 if layer.op == "linear" else 1)
    if vector is None or not (bias is None or bias.is_constant):
        return None
    b.source = layer.source
    if node.op == "add":
        return reapply(b, layer, x, weight, scale_and_shift(b, vector, None, bias))[0]
    factors = _factor(b, node, vector)
    scaled = _scaled_outputs(b, layer, factors) if _may_rewrite(weight) else _rescaled_integers(b, layer, factors)
    return scaled and reapply(b, layer, x, scaled, bias and b.mul(bias, factors))[0]


@RULES.on("add", *_SCALINGS)
def fold_into_norm_before(b: Builder, node: Node) -> Value | None:
    norm = node.input(0).only_made_by("layer_norm", "rms_norm")
    if norm is None or (constant := _constant_operand(node)) is None:
        return None
    has_bias = norm.op == "layer_norm"
    if node.op == "add" and not has_bias:
        return None
    x = norm.input(0)
    scale = norm.optional_input(1)
    bias = norm.optional_input(2) if has_bias else None
    if not all(value is None or value.is_constant for value in (scale, bias)):
        return None
    if node.op == "add":
        bias = scale_and_shift(b, constant, None, bias)
    else:
        factor = _factor(b, node, constant)
        scale = scale_and_shift(b, factor, scale, None)
        bias = bias and b.mul(bias, factor)
    b.source = norm.source
    operands = [x, scale, bias] if has_bias else [x, scale]
    return reapply(b, norm, *operands)[0]


def _axis_after(moves: Sequence[Node], axis: int) -> int | None:
    """Where an axis ends up after these transposes and reshapes, if it stays whole."""
    for move in moves:
        old = move.input(0).shape
        new = move.output.shape
        if move.op == "transpose":
            axis = move.attrs["perm"].index(axis)
            continue
        place = (old[axis], dims.product(old[axis + 1 :]))
        found = [other for other, size in enumerate(new) if (size, dims.product(new[other + 1 :])) == place]
        if not found:
            return None
        axis = found[0]
    return axis


@RULES.on("add", *_SCALINGS)
def hoist_affine_above_moves(b: Builder, node: Node) -> Value | None:
    """A bias may follow a reshape or a transpose, and attention scales its queries after splitting them into heads."""
    x, moves = moves_behind(node.input(0))
    layer = x.only_made_by(*WEIGHTED)
    if not moves or layer is None or (constant := _constant_operand(node)) is None:
        return None
    weight = layer.input(1)
    bias = layer.optional_input(2)
    if not (bias is None or bias.is_constant) or not (node.op == "add" or _may_rewrite(weight)):
        return None
    if constant.scalar() is not None:
        return replay(b, moves, reapply(b, node, x, b.reshape(constant, []))[0])
    channels = x.rank - 1 if layer.op == "linear" else 1
    axis = _axis_after(moves, channels)
    vector = None if axis is None else _per_channel(b, constant, node.output, axis)
    return vector and replay(b, moves, reapply(b, node, x, along_axis(b, vector, channels, x.rank))[0])


def _merged_size_is_small(one: Value, other: Value) -> bool:
    merged = np.prod(np.broadcast_shapes(one.type.static_shape, other.type.static_shape))
    return bool(merged <= max(one.array().size, other.array().size))


@RULES.on("add", *_SCALINGS)
def merge_constants(b: Builder, node: Node) -> Value | None:
    """Any chain comes down to one multiplication and then one addition."""
    inner = node.input(0).only_made_by("add", *_SCALINGS)
    if inner is None or (node.op == "add" and inner.op != "add") or feeds_a_threshold(node.output):
        return None
    first = _constant_operand(inner)
    second = _constant_operand(node)
    if first is None or second is None or not _merged_size_is_small(first, second) or not _is_moderate(second):
        return None
    x = inner.input(0)
    if node.op == "add":
        return b.add(x, b.add(first, second)) if _is_moderate(first) else None
    factor = _factor(b, node, second)
    if inner.op != "add":
        return b.mul(x, b.mul(_factor(b, inner, first), factor)) if _is_moderate(first) else None
    before = x.only_made_by(*_SCALINGS)
    if before is None or _constant_operand(before) is None:
        return None  # the two would only swap places
    return b.add(b.mul(x, factor), b.mul(first, factor))


def _input_factors(b: Builder, layer: Node, constant: Value) -> Value | None:
    """A constant on the layer's input, shaped to multiply its weights."""
    x, weight = layer.operands[:2]
    if constant.scalar() is not None:
        return b.reshape(constant, [])
    vector = _per_channel(b, constant, x, x.rank - 1 if layer.op == "linear" else 1)
    if vector is None:
        return None
    groups = layer.attrs.get("groups", 1)
    outputs, inputs = weight.shape[:2]
    if groups > 1:
        vector = b.broadcast_to(b.reshape(vector, [groups, 1, inputs]), [groups, outputs // groups, inputs])
    return b.reshape(vector, [-1, inputs, *[1] * (weight.rank - 2)])


def _pads_nothing(layer: Node) -> bool:
    pads = layer.attrs.get("pads", ())
    return all(size == 1 for size in layer.input(1).shape[2:]) if isinstance(pads, str) else not any(pads)


@RULES.on("conv", "linear")
def fold_into_layer_after(b: Builder, node: Node) -> Value | None:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    step = x.only_made_by("add", *_SCALINGS)
    if step is None or not _may_rewrite(weight) or not (bias is None or bias.is_constant):
        return None
    constant = _constant_operand(step)
    if constant is None or (factors := _input_factors(b, node, constant)) is None:
        return None
    if step.op != "add":
        return reapply(b, node, step.input(0), b.mul(weight, _factor(b, step, factors)), bias)[0]
    if _pads_nothing(node):
        shift = b.flatten(b.reduce_sum(b.mul(weight, factors), axes=range(1, weight.rank)))
        return reapply(b, node, step.input(0), weight, scale_and_shift(b, shift, None, bias))[0]
    # The padding must stay zero, so the addition stays; but a multiplication before it can change places with it.
    scaling = step.input(0).only_made_by("mul")
    factor = _constant_operand(scaling) if scaling else None
    if scaling is None or factor is None or factor.scalar() is None or not _is_moderate(factor):
        return None
    shifted = b.add(scaling.input(0), b.div(constant, factor))
    return reapply(b, node, shifted, b.mul(weight, b.reshape(factor, [])), bias)[0]
