"""Write out loops of known length, for runtimes that need every size fixed or have no loops."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.target import Predicate
from nnferry.ir import Builder, Node, Value
from nnferry.ops.control import apply, inline
from nnferry.ops.loops import stacking_concats
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import Rules

MOST_UNROLLED_NODES = 50_000


def unroll(when: Predicate = lambda node: True) -> Rules:
    """Rules that unroll these loops if constants decide their length, and then settle the sizes that follow."""
    rules = Rules()
    rules.on("while")(lambda b, node: _unrolled(b, node) if when(node) else None)
    rules.on()(_settle_sizes)
    return rules


def _row_updates(node: Node) -> dict[int, Node]:
    """The variables that the body never reads, and of which each iteration replaces one row."""
    body = node.attrs["body"]
    found = {}
    for position, (before, after) in enumerate(zip(body.inputs, body.outputs[1:], strict=False)):
        update = after.only_made_by("scatter_nd")
        is_unread = update and before.users == [update] and update.input(0) is before and before.type.is_static
        if update and is_unread and update.attrs["reduction"] == "none" and update.input(1).shape == (1, 1):
            found[position] = update
    return found


def _unrolled(b: Builder, node: Node) -> list[Value] | None:
    """Rows are joined once at the end, since growing or updating a tensor in every step takes quadratic room."""
    flag, *operands = node.operands
    body = node.attrs["body"]
    stacks, updates = stacking_concats(node), _row_updates(node)
    plain = [position for position in range(len(node.outputs)) if position not in stacks | updates]
    wanted = [body.outputs[0], *(body.outputs[1 + position] for position in plain)]
    wanted += [value for writer in (stacks | updates).values() for value in writer.operands[1:]]
    steps: list[dict[Value, Value]] = []
    most_steps = MOST_UNROLLED_NODES // (1 + sum(1 for _ in body.all_nodes()))
    while flag.scalar() is True and len(steps) < most_steps:
        steps.append(dict(zip(wanted, inline(b, body, operands, wanted), strict=True)))
        flag = steps[-1][body.outputs[0]]
        for position in plain:
            operands[position] = steps[-1][body.outputs[1 + position]]
    if flag.scalar() is not False:
        return None
    for position, concat in stacks.items():
        operands[position] = b.concat(operands[position], *(step[concat.input(1)] for step in steps), axis=0)
    for position, update in updates.items():
        rows = [(step[update.input(1)], step[update.input(2)]) for step in steps]
        operands[position] = _with_rows(b, operands[position], rows)
    return operands[: len(node.outputs)]


def _with_rows(b: Builder, x: Value, updates: Sequence[tuple[Value, Value]]) -> Value:
    if not all(index.is_constant for index, _ in updates):
        for index, row in updates:
            x = b.scatter_nd(x, index, row)
        return x
    parts, done = [], 0
    for index, row in sorted({index.scalar(): row for index, row in updates}.items()):
        parts += [slice_axis(b, x, 0, done, index), row] if index > done else [row]
        done = index + 1
    return b.concat(*parts, *([slice_axis(b, x, 0, done)] if done != x.shape[0] else []), axis=0)


def _unknown_sizes(values: Sequence[Value]) -> int:
    return sum(not isinstance(size, int) for value in values for size in value.shape)


def _settle_sizes(b: Builder, node: Node) -> list[Value] | None:
    may_fold = node.op == "shape" or all(value.is_constant for value in node.operands)
    if _unknown_sizes(node.operands) or not (may_fold or _unknown_sizes(node.outputs)) or node.op == "identity":
        return None
    results = apply(b, node.op, node.inputs, node.attrs)
    if results[0].is_constant or _unknown_sizes(results) < _unknown_sizes(node.outputs):
        return results
    if results[0].producer is not None:  # a later rule would take the copy for one of its own new nodes
        b.graph.remove_if_unused(results[0].producer)
    return None
