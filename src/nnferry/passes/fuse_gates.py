"""Recognise GELU, SiLU, hard-swish and leaky ReLUs, however their constants are spread over the arithmetic.

Each is x times a gate of a polynomial in x, so the rules compare polynomials, not chains of nodes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from nnferry.ir import Array, Builder, Node, Value
from nnferry.passes.algebra import both_orders, scalar_operand
from nnferry.passes.rewrite import Rules

RULES = Rules()

_GATES: Final = ("erf", "tanh", "sigmoid", "clip", "hard_sigmoid")
_TANH_SCALE = math.sqrt(2 / math.pi)
_DEEPEST_POLYNOMIAL = 8


def _linear_forms(value: Value) -> Iterator[tuple[Value, float, float]]:
    """Each (base, slope, offset) for which value = slope * base + offset, through nodes that nothing else needs."""
    slope = 1.0
    offset = 0.0
    while True:
        yield value, slope, offset
        node = value.only_made_by("mul", "div", "add", "sub", "neg")
        if node is None:
            return
        base_position = 1 if node.op == "sub" else 0  # x - number has become an addition
        number = -1.0 if node.op == "neg" else scalar_operand(node, 1 - base_position)
        if not number:
            return
        value = node.input(base_position)
        if node.op == "add":
            offset += slope * number
        elif node.op == "sub":
            offset += slope * number
            slope = -slope
        elif node.op == "div":
            slope /= number
        else:
            slope *= number


def _polynomial(value: Value, x: Value, depth: int = _DEEPEST_POLYNOMIAL) -> Array | None:
    """The value's coefficients in x, highest power first."""
    if value is x:
        return np.array([1.0, 0.0])
    if (number := value.scalar()) is not None:
        return np.array([number], float)
    node = value.only_made_by("add", "sub", "mul", "div", "neg", "square")
    if node is None or not depth:
        return None
    first = _polynomial(node.input(0), x, depth - 1)
    second = first if len(node.inputs) == 1 or first is None else _polynomial(node.input(1), x, depth - 1)
    if first is None or second is None:
        return None
    if node.op == "div":
        return first / second[0] if len(second) == 1 and second[0] else None
    if node.op == "neg":
        return -first
    return np.asarray({"add": np.polyadd, "sub": np.polysub}.get(node.op, np.convolve)(first, second))


def _close(found: Sequence[float] | Array, wanted: Sequence[float]) -> bool:
    """Equal but for the float32 rounding of the constants, or the six digits that sources often give."""
    return len(found) == len(wanted) and bool(np.allclose(found, wanted, rtol=2e-6, atol=1e-7))


def _gated(b: Builder, x: Value, gate: Node, slope: float, offset: float) -> tuple[Value, float] | None:
    """An activation and a factor whose product is x * (slope * gate + offset)."""
    argument = _polynomial(gate.input(0), x)
    if argument is None:
        return None
    if gate.op in ("erf", "tanh"):
        if argument[0] < 0:  # both are odd
            argument = -argument
            slope = -slope
        wanted = [math.sqrt(0.5), 0] if gate.op == "erf" else [0.044715 * _TANH_SCALE, 0, _TANH_SCALE, 0]
        is_gelu = _close(argument, wanted) and _close([slope], [offset])
        return (b.gelu(x, approximate=gate.op == "tanh"), 2 * offset) if is_gelu else None
    if offset:
        return None
    if gate.op == "sigmoid":
        return (b.silu(x), slope) if _close(argument, [1, 0]) else None
    if gate.op == "hard_sigmoid":
        argument = np.polyadd(argument * gate.attrs["alpha"], [gate.attrs["beta"]])
        low = 0
        high = 1
    else:
        low = gate.attrs["low"]
        high = gate.attrs["high"]
    is_hard_swish = low == 0 and 0 < high < math.inf and _close(argument / high, [1 / 6, 0.5])
    return (b.hard_swish(x), slope * high) if is_hard_swish else None


@RULES.on("mul")
def fuse_gated_activation(b: Builder, node: Node) -> Value | None:
    if not node.output.is_float or node.input(1).is_constant:
        return None
    for data, gating in both_orders(node):
        *_, (base, slope, offset) = _linear_forms(gating)
        gate = base.only_made_by(*_GATES)
        if gate is None:
            continue
        for x, scale, shift in _linear_forms(data):
            if shift or x.shape != node.output.shape:
                continue
            if (found := _gated(b, x, gate, slope, offset)) is not None:
                activation, factor = found
                factor *= scale
                return activation if _close([factor], [1]) else b.mul(activation, factor)
    return None


@RULES.on("maximum")
def fuse_leaky_relu(b: Builder, node: Node) -> Value | None:
    for x, other in both_orders(node):
        product = other.only_made_by("mul")
        slope = scalar_operand(product) if product and product.input(0) is x and x.is_float else None
        if slope is not None and slope <= 1:
            return b.leaky_relu(x, slope=slope)
    return None


def _negative_part(value: Value, x: Value) -> float | None:
    """The factor f for which value = f * min(x, 0)."""
    if (clip := value.only_made_by("clip")) and clip.input(0) is x:
        return 1.0 if clip.attrs == {"low": -math.inf, "high": 0} else None
    if (relu := value.only_made_by("relu")) and (negation := relu.input(0).only_made_by("neg")):
        return -1.0 if negation.input(0) is x else None
    difference = value.only_made_by("sub")
    size = difference.input(1).only_made_by("abs") if difference and difference.input(0) is x else None
    return 2.0 if size and size.input(0) is x else None


@RULES.on("add", "sub")
def fuse_prelu(b: Builder, node: Node) -> Value | None:
    """relu(x) + slope * min(x, 0), as TensorFlow models spell it."""
    relu = node.input(0).only_made_by("relu")
    product = node.input(1).only_made_by("mul")
    if not (relu and product and product.input(1).is_constant and node.output.is_float):
        return None
    factor = _negative_part(product.input(0), relu.input(0))
    if factor is None:
        return None
    return b.prelu(relu.input(0), b.mul(product.input(1), factor if node.op == "add" else -factor))
