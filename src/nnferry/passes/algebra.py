"""Rules that bring arithmetic into one spelling, so that each fusion needs only one pattern."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Builder, Node, OpName, Value
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_CHECKED_ELEMENTS = 1 << 16
_FLOAT_POWERS: dict[float, OpName] = {0.5: "sqrt", -0.5: "rsqrt", -1.0: "reciprocal"}


def scalar_operand(node: Node, position: int = 1) -> float | None:
    """The number at this position, if it is a constant of one element that leaves the result's shape alone."""
    number = node.input(position).scalar()
    return number if number is not None and node.input(1 - position).shape == node.output.shape else None


def both_orders(node: Node) -> list[tuple[Value, Value]]:
    """The operands of a commutative op, either way round."""
    x, y = node.operands
    return [(x, y), (y, x)]


def is_all(value: Value, number: float) -> bool:
    weights = value.weights
    return weights is not None and weights.size <= _CHECKED_ELEMENTS and bool((weights.load() == number).all())


@RULES.on("add", "mul", "maximum", "minimum")
def move_constant_right(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    return reapply(b, node, y, x)[0] if x.is_constant and not y.is_constant else None


@RULES.on("add", "sub", "mul", "div", "pow", "logical_and", "logical_or")
def drop_neutral_operand(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    neutral = 0 if node.op in ("add", "sub", "logical_or") else 1
    return x if x.shape == node.output.shape and is_all(y, neutral) else None


@RULES.on("sub")
def convert_sub_to_add(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    return b.add(x, b.neg(y)) if x.is_float and y.is_constant else None


@RULES.on("mul")
def convert_mul_to_square(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    return b.square(x) if x is y and x.is_float else None


@RULES.on("pow")
def expand_small_pow(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    exponent = scalar_operand(node)
    if exponent == 2:
        return b.square(x)
    if exponent == 3:
        return b.mul(b.square(x), x)
    return b.apply(_FLOAT_POWERS[exponent], x)[0] if x.is_float and exponent in _FLOAT_POWERS else None


@RULES.on("div", "reciprocal")
def fuse_rsqrt(b: Builder, node: Node) -> Value | None:
    root = node.operands[-1].only_made_by("sqrt")
    if root is None or feeds_a_threshold(node.output):
        return None
    inverse = b.rsqrt(root.input(0))
    return inverse if node.op == "reciprocal" else b.mul(node.input(0), inverse)


def feeds_a_threshold(value: Value) -> bool:
    """Might a last-bit change here flip a rounding or a comparison just after?"""
    thresholds = ("floor", "ceil", "round", "cast", "mod", "fmod", "floor_div", "range")
    for _step in range(3):
        users = value.users
        if any(user.op in thresholds or (user.outputs and user.output.dtype.kind == "b") for user in users):
            return True
        if len(users) != 1 or users[0].op not in ("add", "sub", "mul", "div", "clip", "maximum", "minimum"):
            break
        value = users[0].output
    return False


@RULES.on("maximum", "minimum")
def convert_bound_to_clip(b: Builder, node: Node) -> Value | None:
    bound = scalar_operand(node)
    if bound is None or not node.output.is_float or math.isnan(bound):
        return None
    x = node.input(0)
    return b.clip(x, low=bound) if node.op == "maximum" else b.clip(x, high=bound)


def _clip_bounds(node: Node) -> tuple[float, float]:
    return (0.0, math.inf) if node.op == "relu" else (node.attrs["low"], node.attrs["high"])


@RULES.on("clip", "relu")
def merge_clips(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    low, high = _clip_bounds(node)
    if not x.is_float or low > high:
        return None
    if (inner := x.only_made_by("clip", "relu")) is not None:
        inner_low, inner_high = _clip_bounds(inner)
        if inner_low <= inner_high:
            merged_low = min(max(inner_low, low), high)
            merged_high = min(max(inner_high, low), high)
            return b.clip(inner.input(0), low=merged_low, high=merged_high)
    return b.relu(x) if node.op == "clip" and (low, high) == (0, math.inf) else None


@RULES.on("prelu")
def convert_prelu_to_leaky_relu(b: Builder, node: Node) -> Value | None:
    slope = scalar_operand(node)
    return b.leaky_relu(node.input(0), slope=slope) if slope is not None and node.output.is_float else None


@RULES.on("where")
def fold_constant_where(b: Builder, node: Node) -> Value | None:
    condition, x, y = node.operands
    for outcome, chosen in ((True, x), (False, y)):
        if is_all(condition, outcome):
            return chosen if chosen.shape == node.output.shape else None
    return None


@RULES.on("add", "sub", "mul", "div", "where")
def drop_broadcast_to(b: Builder, node: Node) -> Value | None:
    """These ops broadcast by themselves, so an operand need not be enlarged first."""
    for position, value in enumerate(node.operands):
        if (inner := value.made_by("broadcast_to")) is not None:
            operands = node.operands
            operands[position] = inner.input(0)
            if broadcast_shapes(*(operand.shape for operand in operands)) == node.output.shape:
                return reapply(b, node, *operands)[0]
    return None


@RULES.on("gather")
def convert_gather_to_slice(b: Builder, node: Node) -> Value | None:
    """Runtimes copy a run of elements faster than they look each one up."""
    x, indices = node.operands
    axis = node.attrs["axis"]
    if not (x.is_float and indices.is_constant and indices.rank <= 1 and isinstance(x.shape[axis], int)):
        return None
    positions = indices.array().ravel()
    if not positions.size or (np.diff(positions) != 1).any() or x.made_by("dequantize"):
        return None
    part = slice_axis(b, x, axis, int(positions[0]), int(positions[-1]) + 1)
    return part if indices.rank else b.squeeze(part, axes=[axis])
