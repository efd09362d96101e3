"""Fuse ReLU and ReLU6 into the node before them, for the kernels that can apply one."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Builder, Graph, Node, Value
from nnferry.ir.op import ACTIVATION
from nnferry.passes.movement import moves_behind, replay
from nnferry.passes.rewrite import reapply, rewrite


def _activation_of(node: Node) -> str | None:
    if node.op == "clip" and node.attrs == {"low": 0, "high": 6}:
        return "relu6"
    return "relu" if node.op == "relu" and node.output.is_float else None


def fuse_activations(graph: Graph, accepts: Callable[[Node, str], object]) -> None:
    """`accepts(node, activation)` tells whether the target's kernel for the node can apply the activation."""

    def rule(b: Builder, node: Node) -> Value | None:
        if (activation := _activation_of(node)) is None:
            return None
        x, moves = moves_behind(node.input(0))
        host = x.producer
        if host is None or len(x.uses) > 1 or ACTIVATION in host.attrs or not accepts(host, activation):
            return None
        b.source = host.source
        return replay(b, moves, reapply(b, host, **{ACTIVATION: activation})[0])

    rewrite(graph, rule)
