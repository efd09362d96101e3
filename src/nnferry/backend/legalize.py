"""Rewrite a graph until every node is one that a target's runtime computes correctly.

For each node, the target's rules come first, then its native kernels, then the op's own expansion.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.cut import outputs_before
from nnferry.backend.target import Out, Target
from nnferry.errors import UnsupportedError
from nnferry.ir import OPS, Builder, Graph, Node, Value
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.ops.movement import move_axis
from nnferry.passes.rewrite import Rule, reapply, rewrite
from nnferry.support.refusals import Refusals, cut_with


def legalize(graph: Graph, target: Target[Out], extra: Rule | None = None) -> None:
    """Refuses once, naming every node that has no exact form. A rule refuses a node by raising UnsupportedError.

    `extra` is tried before the target's own rules, for those that depend on the options or on the stage of lowering.
    """
    refusals, refused = Refusals(), list[Node]()

    def rule(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        if _is_inside(node, refused):
            return None
        try:
            results = extra(b, node) if extra else None
            if results is None:
                results = target.rules(b, node)
            if results is not None or target.has_kernel(node):
                return results
            if node.op in target.lacks:
                raise UnsupportedError(target.lacks[node.op])
            if (results := expand(b, node)) is not None:
                return results
            reason = f"{node.op} of {', '.join(str(value.type) for value in node.inputs[:3] if value is not None)}"
        except UnsupportedError as error:
            reason = error.reason_at(node.source)
        refusals.add(reason, node.source or node.op)
        refused.append(node)
        return None

    rewrite(graph, rule)
    if refusals:
        cut = cut_with((), outputs_before(graph, refused)) or "cut the graph with --output"
        advice = f"write another format, pin the shapes with --input, or {cut}"
        refusals.raise_if_any(f"{target.name} has no exact form of", advice)


def _is_inside(node: Node, owners: Sequence[Node]) -> bool:
    """The body of a refused loop or branch would only add noise."""
    owner = node.graph.owner if node.graph else None
    return owner is not None and (owner in owners or _is_inside(owner, owners))


def expand(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """The node in simpler terms, if it has any."""
    if activation := node.attrs.get(ACTIVATION):
        (plain,) = reapply(b, node, **{ACTIVATION: None})
        return b.relu(plain) if activation == "relu" else b.clip(plain, low=0.0, high=6.0)
    expansion = OPS[node.op].expand
    if expansion is None:
        return None
    if not node.attrs.get(CHANNELS_LAST):
        return expansion(b, *node.inputs, **node.attrs)
    attrs = {name: value for name, value in node.attrs.items() if name != CHANNELS_LAST}
    result = expansion(b, move_axis(b, node.input(0), -1, 1), *node.inputs[1:], **attrs)
    return move_axis(b, result, 1, -1) if isinstance(result, Value) else None
