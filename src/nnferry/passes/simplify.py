"""Remove work without introducing new kinds of op: fold constants, share equal nodes, merge data movement."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import OPS, Builder, Graph, Node, Value
from nnferry.ir.folding import constant_from_contents, identity_key, track_contents
from nnferry.ir.graph import CONTROL_FLOW
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.passes import control_flow, movement, quantized_weights
from nnferry.passes.rewrite import Rule, Rules, reapply, remove_dead_nodes, rewrite

RULES = Rules(movement.RULES, quantized_weights.RULES, control_flow.RULES)


def simplify(graph: Graph, rules: Rule = RULES) -> None:
    """One sweep of folding, common subexpressions and `rules`."""
    remove_dead_nodes(graph)
    seen: dict[object, Node] = {}

    def rule(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        return _fold(b, node) or _shared(seen, node) or rules(b, node)

    rewrite(graph, rule)


def _fold(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """The builder folds on insertion; this catches what earlier rewrites have since made known."""
    op = OPS[node.op]
    if op.foldable and all(value is None or value.is_constant for value in node.inputs):
        results = reapply(b, node)
        return results if results[0].is_constant else None
    if CHANNELS_LAST in node.attrs or ACTIVATION in node.attrs:
        return None
    if op.changes_nothing(node.inputs, node.attrs, node.output.type):
        return [node.input(0)]
    if node.output.tracked is None and node.op != "shape":
        return None
    return constant_from_contents(track_contents(op, node.inputs, node.attrs, node.output.type), node.output.type)


def _shared(seen: dict[object, Node], node: Node) -> Sequence[Value] | None:
    if OPS[node.op].random or node.op in ("identity", *CONTROL_FLOW):
        return None
    key = (node.graph, node.op, *map(identity_key, node.inputs), frozenset(node.attrs.items()))
    earlier = seen.get(key)
    if earlier is not None and earlier is not node and earlier.graph is not None:
        return earlier.outputs
    seen[key] = node
    return None
