"""Recognise RMS, layer and instance normalisation in their spelt-out forms."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value
from nnferry.ops.norms import scale_and_shift
from nnferry.passes.algebra import both_orders, scalar_operand
from nnferry.passes.rewrite import Rules

RULES = Rules()


def _inverse_rms(value: Value, x: Value) -> tuple[tuple[int, ...], float] | None:
    """The norm's axes and epsilon, if the value is rsqrt(mean(x ** 2) + epsilon) and nothing else needs its parts."""
    root = value.only_made_by("rsqrt")
    shifted = root and root.input(0).only_made_by("add")
    mean = shifted and shifted.input(0).only_made_by("reduce_mean")
    square = mean and mean.input(0).only_made_by("square")
    if not (shifted and mean and square) or square.input(0) is not x or (epsilon := scalar_operand(shifted)) is None:
        return None
    return mean.attrs["axes"], epsilon


@RULES.on("mul")
def fuse_rms_norm(b: Builder, node: Node) -> Value | None:
    for x, factor in both_orders(node):
        scaled = factor.only_made_by("mul")
        scale = None
        if scaled and scaled.input(1).is_constant:
            factor, scale = scaled.operands
        if (found := _inverse_rms(factor, x)) is not None:
            axes, epsilon = found
            return scale_and_shift(b, b.rms_norm(x, axes=axes, epsilon=epsilon), scale, None)
    return None


@RULES.on("rms_norm")
def fuse_layer_norm(b: Builder, node: Node) -> Value | None:
    """The RMS norm of centred data."""
    centering = node.input(0).only_made_by("sub")
    mean = centering and centering.input(1).only_made_by("reduce_mean")
    if not (centering and mean) or mean.input(0) is not centering.input(0):
        return None
    if set(mean.attrs["axes"]) != set(node.attrs["axes"]):
        return None
    return b.layer_norm(mean.input(0), node.optional_input(1), **node.attrs)


@RULES.on("add")
def center_before_scaling(b: Builder, node: Node) -> Value | None:
    """TensorFlow spells a norm x * f + (bias - mean * f). As (x - mean) * f + bias, it fits the rules above."""
    for left, right in both_orders(node):
        product = left.only_made_by("mul")
        for x, factor in both_orders(product) if product else ():
            found = _bias_less_scaled_mean(right, x, factor)
            if found is not None:
                return scale_and_shift(b, b.sub(x, found[0]), factor, found[1])
    return None


def _bias_less_scaled_mean(value: Value, x: Value, factor: Value) -> tuple[Value, Value | None] | None:
    """The mean of x and the bias, in bias - mean * factor or -mean * factor + bias."""
    bias = None
    negated = False
    if (difference := value.only_made_by("sub")) is not None:
        value = difference.input(1)
        bias = difference.optional_input(0)
        negated = True
    elif (total := value.only_made_by("add")) is not None:
        value = total.input(0)
        bias = total.optional_input(1)
    product = value.only_made_by("mul")
    for mean, other in both_orders(product) if product else ():
        negation = mean.only_made_by("neg")
        mean = negation.input(0) if negation else mean
        reduction = mean.made_by("reduce_mean")
        if other is factor and reduction and reduction.input(0) is x and negated != bool(negation):
            return mean, bias
    return None
