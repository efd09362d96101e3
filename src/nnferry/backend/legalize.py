"""Rewrite a graph until every node is one that a target's runtime computes correctly.

    TARGET: Target[Emitter] = Target("MNN")

    @TARGET.emits("softmax", when=lambda node: node.input(0).rank <= 4)
    def softmax(out: Emitter, node: Node) -> None: ...

    @TARGET.rewrites("less")  # its LESS is wrong on floats
    def swapped(b: Builder, node: Node) -> Value | None: ...

For each node, the target's rewrites come first, then its native kernels, then the op's own expansion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from nnferry.errors import UnsupportedError
from nnferry.ir import OPS, Builder, Graph, Node, OpName, Value
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.ops.movement import move_axis
from nnferry.passes.rewrite import Rules, reapply, rewrite
from nnferry.support.refusals import Refusals

Out = TypeVar("Out")
Predicate = Callable[[Node], object]


class Target(Generic[Out]):
    def __init__(self, name: str) -> None:
        self.name = name
        self.rules = Rules()
        self.rewrites = self.rules.on
        self.kernels: dict[OpName, list[tuple[Predicate | None, Callable[[Out, Node], None]]]] = {}

    def emits(
        self, *ops: OpName, when: Predicate | None = None
    ) -> Callable[[Callable[[Out, Node], None]], Callable[[Out, Node], None]]:
        """Register the function that writes these ops, for the nodes that the runtime gets right."""

        def register(emit: Callable[[Out, Node], None]) -> Callable[[Out, Node], None]:
            for name in ops:
                self.kernels.setdefault(name, []).append((when, emit))
            return emit

        return register

    def kernel_for(self, node: Node) -> Callable[[Out, Node], None] | None:
        return next((emit for when, emit in self.kernels.get(node.op, ()) if when is None or when(node)), None)

    def emit(self, out: Out, node: Node) -> None:
        kernel = self.kernel_for(node)
        assert kernel is not None, f"{node} was not legalised for {self.name}"
        kernel(out, node)


def legalize(graph: Graph, target: Target[Out], extra: Rules | None = None) -> None:
    """Refuses once, naming every node that has no exact form. A rule refuses a node by raising UnsupportedError."""
    refusals = Refusals()

    def rule(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        try:
            results = extra(b, node) if extra else None
            results = target.rules(b, node) if results is None else results
            if results is not None or target.kernel_for(node) is not None:
                return results
            if (results := expand(b, node)) is not None:
                return results
            reason = f"{node.op} of {', '.join(str(value.type) for value in node.inputs[:3] if value is not None)}"
        except UnsupportedError as error:
            reason = error.reason_at(node.source)
        refusals.add(reason, node.source or node.op)
        return None

    rewrite(graph, rule)
    refusals.raise_if_any(
        f"{target.name} has no exact form of",
        "write another format, pin the shapes with --input, or cut the graph with --output",
    )


def expand(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """The node in simpler terms, if it has any."""
    if activation := node.attrs.get(ACTIVATION):
        (plain,) = reapply(b, node, **{ACTIVATION: None})
        return b.relu(plain) if activation == "relu" else b.clip(plain, low=0.0, high=6.0)
    expansion = OPS[node.op].expand
    if expansion is None or not node.attrs.get(CHANNELS_LAST):
        return expansion and expansion(b, *node.inputs, **node.attrs)
    attrs = {name: value for name, value in node.attrs.items() if name != CHANNELS_LAST}
    result = expansion(b, move_axis(b, node.input(0), -1, 1), *node.inputs[1:], **attrs)
    return move_axis(b, result, 1, -1) if isinstance(result, Value) else None
