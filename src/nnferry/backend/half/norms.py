"""Scale before squaring: in float16 a square overflows from 256 up, though the root of the sum would fit."""

from __future__ import annotations

import math

from nnferry.backend.half.limits import SMALLEST_NORMAL
from nnferry.backend.half.masks import asks_if_zero
from nnferry.ir import FLOAT32, Builder, Node, Value
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import RESHAPES
from nnferry.passes.algebra import both_orders, feeds_a_threshold, scalar_operand
from nnferry.passes.rewrite import Rules, reapply
from nnferry.support.record import Record

RULES = Rules()

_LARGEST_UNIT = 2.0**15  # an infinite element must not make the unit infinite too


class _Root(Record):
    """The root of a sum of squares, which some steps may have scaled, reshaped or kept above an epsilon."""

    x: Value
    total: Node
    steps: list[Node]
    root: Node

    def in_units(self, b: Builder) -> tuple[Value, Value, Value]:
        """The data and the root, both with the largest magnitude as their unit, and that unit."""
        floor = max([SMALLEST_NORMAL, *(math.sqrt(_epsilon(step)) for step in self.steps)])
        axes = self.total.attrs.get("axes") or range(2, self.x.rank)
        unit = b.clip(b.reduce_max(b.abs(self.x), axes=axes), low=floor, high=max(floor, _LARGEST_UNIT))
        scaled = b.div(self.x, unit)
        (y,) = reapply(b, self.total, b.square(scaled))
        for step in self.steps:
            if epsilon := _epsilon(step):
                ratio = b.div(floor, unit)
                share = b.square(ratio if math.sqrt(epsilon) == floor else b.mul(ratio, math.sqrt(epsilon) / floor))
                y = b.add(y, share) if step.op == "add" else b.maximum(y, share)
                continue
            (y,) = reapply(b, step, y, *step.inputs[1:])
            if step.op in RESHAPES:
                (unit,) = reapply(b, step, unit, *step.inputs[1:])
        return scaled, reapply(b, self.root, y)[0], unit


def _epsilon(step: Node) -> float:
    return step.attrs["low"] if step.op == "clip" else (scalar_operand(step) or 0) if step.op == "add" else 0


def _is_step(node: Node) -> bool:
    if node.op in ("add", "mul", "div"):
        return 0 < (scalar_operand(node) or 0) < math.inf
    if node.op == "clip":
        return bool(0 < node.attrs["low"] < node.attrs["high"] == math.inf)
    return node.op in RESHAPES or node.op == "relu"


def _root(node: Node | None) -> _Root | None:
    if node is None or node.output.dtype != FLOAT32:
        return None
    if feeds_a_threshold(node.output) and not any(map(asks_if_zero, node.output.users)):
        return None  # a whole number must stay one
    steps: list[Node] = []
    total = node.input(0).producer
    while total is not None and _is_step(total):
        steps.insert(0, total)
        total = total.input(0).producer
    if total is None or total.op not in ("reduce_sum", "reduce_mean", "average_pool") or CHANNELS_LAST in total.attrs:
        return None
    if total.op == "average_pool" and any(step.op in RESHAPES for step in steps):
        return None
    square = total.input(0).made_by("square")
    return None if square is None or _is_in_units(square.input(0)) else _Root(square.input(0), total, steps, node)


def _is_in_units(x: Value) -> bool:
    quotient = x.made_by("div")
    unit = quotient and quotient.input(1).made_by("clip")
    return bool(unit and unit.input(0).made_by("reduce_max", "abs"))


@RULES.on("sqrt", "rsqrt")
def scale_before_squaring(b: Builder, node: Node) -> Value | None:
    found = _root(node)
    if found is None or all(user.op == "mul" and found.x in user.inputs for user in node.output.users):
        return None
    _, root, unit = found.in_units(b)
    return b.mul(root, unit) if node.op == "sqrt" else b.div(root, unit)


@RULES.on("mul")
def normalize_in_units(b: Builder, node: Node) -> Value | None:
    """The unit cancels. For a row of zeros, the true inverse root would be infinite."""
    for x, factor in both_orders(node):
        if (found := _root(factor.made_by("rsqrt"))) is not None and found.x is x:
            return b.mul(*found.in_units(b)[:2])
    return None
