"""Bring the constants of attention masks within float16, where 0 times a huge one is NaN.

To a softmax, -16384 is as low as any lower number, for scores within 8,000 or so. One thing differs: in float32 a huge
number swallows the score that it is added to, which shows in a row that is masked throughout. So those scores are
set to 0.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import numpy as np

from nnferry.backend.half.limits import LARGEST, magnitude
from nnferry.ir import FLOAT32, OPS, Builder, Graph, Node, Value, constant
from nnferry.passes.algebra import scalar_operand
from nnferry.passes.rewrite import reapply, rewrite

_MASKED = 2.0**14  # the sum of three still fits
_SWALLOWS_SCORES = 1e8
_MOST_SCANNED = 1 << 22  # elements
_SOFTMAXES = (("softmax", 0), ("attention", 3))


def huge_constants(graph: Graph) -> Iterator[Value]:
    """Weights are left to verification, since reading them all would double the time of a conversion."""
    operands = (value for node in graph.all_nodes() if not OPS[node.op].has_weights for value in node.operands)
    for value in dict.fromkeys(value for value in operands if value.is_constant and value.dtype == FLOAT32):
        if _may_be_a_mask(value) and magnitude(value.array()) > LARGEST:
            yield value


def _may_be_a_mask(value: Value) -> bool:
    is_weight = all(user.op in ("gather", "matmul", "lstm", "gru", "rnn") for user in value.users)
    return not is_weight and math.prod(value.type.static_shape) <= _MOST_SCANNED


def has_infinite_mask(scores: Value) -> bool:
    """Whether a constant's infinity may have been put among them."""
    seen, pending = {scores}, [scores]
    while pending:
        value = pending.pop()
        if value.is_constant and _may_be_a_mask(value) and np.isinf(value.array()).any():
            return True
        if (node := value.producer) and (node.op in ("mul", "div") or _keeps_masks(node)):
            found = {x for x in node.operands if x.is_float} - seen
            seen |= found
            pending += found
    return False


def reach(mask: Value, ends: Collection[tuple[str, int]]) -> tuple[set[Value], bool]:
    """The values that hold the mask, and whether all of them come to these ends: an op and an operand's position."""
    found, pending, is_closed = {mask}, [mask], True
    while pending:
        for user, position in pending.pop().uses:
            if (user.op, position) in ends or asks_if_zero(user):
                continue
            if not _passes_on(user, position, mask):
                is_closed = False
            elif user.output not in found:
                found.update(user.outputs)
                pending += user.outputs
    return found, is_closed


def asks_if_zero(node: Node) -> bool:
    is_comparison = node.op in ("equal", "not_equal", "greater", "less") and any(
        value.scalar() == 0 for value in node.operands
    )
    return is_comparison or node.op == "shape" or (node.op == "cast" and node.output.dtype.kind == "b")


def _passes_on(node: Node, position: int, mask: Value) -> bool:
    if not node.outputs:
        return False  # the graph's end
    if node.op == "mul" and node.input(position) is mask:
        return True  # by flags
    if node.op in ("mul", "div"):
        factor = scalar_operand(node) or math.inf
        is_mild = 1 / 64 <= (factor if node.op == "mul" else 1 / factor) <= 1
        return is_mild and all(user.op == "softmax" for user in node.output.users)
    if node.op == "clip":
        return bool(node.attrs["low"] < -LARGEST and node.attrs["high"] == math.inf)
    return _keeps_masks(node)


def _keeps_masks(node: Node) -> bool:
    return node.op in ("add", "sub", "where", "pad", "split", "minimum") or OPS[node.op].moves_data


def shrink_masks(graph: Graph) -> None:
    reaches = {value: reach(value, _SOFTMAXES) for value in huge_constants(graph)}
    kept = {value for found, is_closed in reaches.values() if not is_closed for value in found}
    masks: set[Value] = set()
    swallowing: set[Value] = set()
    for old, (found, _) in reaches.items():
        if found.isdisjoint(kept):
            array = old.array()
            new = constant(np.where(np.isfinite(array), array.clip(-_MASKED, _MASKED), array), name=old.name)
            if np.abs(array[np.abs(array) <= LARGEST]).max(initial=0) < _MASKED / 2:
                masks |= found | {new}
                swallowing |= found | {new} if magnitude(array) >= _SWALLOWS_SCORES else set()
                old.replace_uses_with(new)
    if masks:
        rewrite(graph, _Guard(masks, swallowing))


class _Guard:
    """A rule that keeps each masked entry free of scores."""

    def __init__(self, masks: set[Value], swallowing: set[Value]) -> None:
        self._masks = masks
        self._swallowing = swallowing
        self._pending = {user for value in masks for user in value.users}
        self._open: dict[tuple[Value, Graph], Value] = {}

    def __call__(self, b: Builder, node: Node) -> Value | None:
        if node not in self._pending:
            return None
        result = None
        if node.op == "clip":
            result = b.clip(node.input(0), low=-_MASKED)
        elif node.op == "attention" and self._may_swallow_a_row(node.input(3), node):
            rows = b.reduce_max(self._is_open(b, node.input(3)), axes=[-1])
            return reapply(
                b, node, b.mul(node.input(0), b.mul(rows, node.attrs["scale"])), *node.inputs[1:], scale=1.0
            )[0]
        elif node.op in ("add", "sub") and any(self._may_swallow_a_row(x, node) for x in node.operands):
            x, y = node.operands
            (result,) = reapply(b, node, self._unswallowed(b, x, y), self._unswallowed(b, y, x))
        if result is not None and node.output in self._swallowing:
            self._swallowing.add(result)
        return result

    def _may_swallow_a_row(self, mask: Value, user: Node) -> bool:
        if mask not in self._swallowing:
            return False
        ends = [user] if user.op == "attention" else user.output.users
        is_by_row = all(
            end.op == "attention" or (end.op, end.attrs.get("axis")) == ("softmax", user.output.rank - 1)
            for end in ends
        )
        is_alone = sum(x in self._swallowing for x in user.operands) == 1
        if not (mask.is_constant and mask.rank and is_by_row and is_alone):
            return True
        return bool((np.abs(mask.array()) >= _MASKED).all(-1).any())

    def _is_open(self, b: Builder, mask: Value) -> Value:
        """1 where it masks nothing, else 0. Every layer shares this."""
        if (mask, b.graph) not in self._open:
            self._open[mask, b.graph] = b.clip(b.sub(_MASKED / 2, b.abs(mask)), low=0.0, high=1.0)
        return self._open[mask, b.graph]

    def _unswallowed(self, b: Builder, x: Value, other: Value) -> Value:
        if other not in self._swallowing:
            return x
        stays = self._is_open(b, other)
        return b.mul(x, b.maximum(stays, b.sub(1, self._is_open(b, x))) if x in self._swallowing else stays)
