"""Run long stacking loops in blocks.

WHILE copies every variable on every iteration, so a result that grows by a row at a time takes quadratic time.
An inner loop fills a short stack, and the long one is copied only once for each block.
"""

from __future__ import annotations

from nnferry.ir import INT32, Builder, Graph, Node, Value, dims
from nnferry.ops.control import inline, loop
from nnferry.ops.loops import stacking_concats
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import replace

_BLOCK = 64


def stack_in_blocks(graph: Graph) -> bool:
    """Tells whether any loop changed."""
    changed = False
    for node in [node for node in graph.all_nodes() if node.op == "while"]:
        stacks = {position for position in stacking_concats(node) if _may_grow_long(node, position)}
        if stacks and node.graph is not None:
            replace(node, _in_blocks(Builder(node.graph, node, source=node.source), node, stacks))
            changed = True
    return changed


def _may_grow_long(node: Node, position: int) -> bool:
    """It must start as one filler row, which the short stack then starts with too."""
    rows = (user.output.shape[0] for user in node.outputs[position].users if user.op == "slice")
    return node.input(1 + position).shape[0] == 1 and not any(dims.surely_le(count, 4 * _BLOCK) for count in rows)


def _in_blocks(b: Builder, node: Node, stacks: set[int]) -> list[Value]:
    count = len(node.outputs)
    initial = node.operands[1 : 1 + count]
    captured = node.operands[1 + count :]

    def step(b: Builder, variables: list[Value]) -> tuple[Value, list[Value]]:
        room, _, *carried = variables
        proceed, *results = inline(b, node.attrs["body"], [*carried, *captured])
        room = b.sub(room, 1)
        return b.logical_and(proceed, b.greater(room, 0)), [room, proceed, *results]

    def block(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        start = [initial[position] if position in stacks else value for position, value in enumerate(carried)]
        _, proceed, *results = loop(b, True, [b.value(_BLOCK, INT32), True, *start], step)
        for position in sorted(stacks):
            results[position] = b.concat(carried[position], slice_axis(b, results[position], 0, 1), axis=0)
        return proceed, results

    return loop(b, node.input(0), initial, block)
