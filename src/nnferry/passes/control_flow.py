"""Rules that inline decided branches, and rid subgraphs of values that are constant, unchanging or unused."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnferry.ir import Builder, Graph, Node, Value
from nnferry.ops.control import branch, inline, loop
from nnferry.passes.rewrite import Rules

RULES = Rules()


def _has_needless_capture(node: Node, first: int) -> bool:
    """`first` is the position among a subgraph's inputs at which the captured ones start."""
    captured = node.operands[1 + first :]
    unused = (not any(graph.inputs[first + index].uses for graph in node.subgraphs) for index in range(len(captured)))
    return any(value.is_constant for value in captured) or len(set(captured)) < len(captured) or any(unused)


def _with_gaps(node: Node, kept: Sequence[int], results: Sequence[Value]) -> list[Value]:
    """One value for each of the node's results. The dropped ones have no users, so a stand-in serves."""
    found = dict(zip(kept, results, strict=True))
    return [found.get(index) or Value(old.type) for index, old in enumerate(node.outputs)]


@RULES.on("if")
def rebuild_branch(b: Builder, node: Node) -> Sequence[Value] | None:
    condition, *captured = node.operands
    used = [index for index, value in enumerate(node.outputs) if value.uses]
    if not (condition.is_constant or len(used) < len(node.outputs) or _has_needless_capture(node, 0)):
        return None

    def results_of(b: Builder, graph: Graph) -> list[Value]:
        results = inline(b, graph, captured)
        return [results[index] for index in used]

    then = node.attrs["then"]
    otherwise = node.attrs["otherwise"]
    results = branch(b, condition, lambda b: results_of(b, then), lambda b: results_of(b, otherwise))
    return _with_gaps(node, used, results)


def _needed_variables(body: Graph, wanted: Iterable[int]) -> set[int]:
    """The loop variables on which the condition and the wanted variables depend."""
    position = {value: index for index, value in enumerate(body.inputs[: len(body.outputs) - 1])}
    needed = set(wanted)
    pending = [body.outputs[0], *(body.outputs[1 + index] for index in needed)]
    visited: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in visited:
            continue
        visited.add(value)
        if value in position:
            needed.add(position[value])
            pending.append(body.outputs[1 + position[value]])
        elif value.producer is not None:
            pending += value.producer.operands
    return needed


@RULES.on("while")
def rebuild_loop(b: Builder, node: Node) -> Sequence[Value] | None:
    condition, *operands = node.operands
    body = node.attrs["body"]
    count = len(node.outputs)
    needed = _needed_variables(body, (index for index, value in enumerate(node.outputs) if value.uses))
    changing = [index for index in sorted(needed) if body.outputs[1 + index] is not body.inputs[index]]
    if len(changing) == count and condition.scalar() is not False and not _has_needless_capture(node, count):
        return None

    def iteration(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        current = dict(zip(changing, carried, strict=True))
        proceed, *results = inline(b, body, [current.get(index, value) for index, value in enumerate(operands)])
        return proceed, [results[index] for index in changing]

    final = dict(zip(changing, loop(b, condition, [operands[index] for index in changing], iteration), strict=True))
    return [final.get(index, value) for index, value in enumerate(operands[:count])]
