"""Fuse a multiplication and an addition for each channel, which Scale does in one pass over a packed tensor."""

from __future__ import annotations

from nnferry.formats.mnn.writer.nc4hw4 import is_per_channel, is_scalar
from nnferry.formats.mnn.writer.ops.arithmetic import scale
from nnferry.ir import Builder, Node, Value
from nnferry.passes.algebra import both_orders
from nnferry.passes.rewrite import Rules

RULES = Rules()


def _by_constant(node: Node) -> tuple[Value, Value] | None:
    for x, constant in both_orders(node):
        is_image = x.is_float and x.rank == 4 and isinstance(x.shape[1], int) and node.output.shape == x.shape
        if is_image and constant.is_constant and (is_scalar(constant) or is_per_channel(constant, x)):
            return x, constant
    return None


@RULES.on("mul", "add")
def fuse_scale(b: Builder, node: Node) -> list[Value] | None:
    if (found := _by_constant(node)) is None:
        return None
    x, constant = found
    if node.op == "add" and (inner := x.only_made_by(scale.name)) and inner.optional_input(2) is None:
        return b.apply(scale.name, *inner.inputs[:2], constant)
    if node.op == "add" and (inner := x.only_made_by("mul")) and (product := _by_constant(inner)):
        return b.apply(scale.name, *product, constant)
    if is_scalar(constant):
        return None
    return b.apply(scale.name, x, constant) if node.op == "mul" else b.apply(scale.name, x, None, constant)
