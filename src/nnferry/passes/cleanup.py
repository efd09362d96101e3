"""The clean-up after layout."""

from __future__ import annotations

from nnferry.ir import Builder, Graph, Node, Value
from nnferry.ops.movement import reshape_to
from nnferry.passes import fuse_linear, simplify
from nnferry.passes.movement import fits_constant_shape, moves_nothing
from nnferry.passes.rewrite import Rules

RULES = Rules(simplify.RULES)
RULES.on("linear")(fuse_linear.fold_transpose_into_weights)


def cleanup(graph: Graph) -> None:
    simplify.simplify(graph, RULES)


@RULES.on("transpose")
def convert_transpose_to_reshape(b: Builder, node: Node) -> Value | None:
    """Only now: until the layout is settled, such a transpose can still cancel another."""
    x = node.input(0)
    shape = node.output.shape
    is_reshape = moves_nothing(x.shape, node.attrs["perm"]) and fits_constant_shape(shape)
    return reshape_to(b, x, shape) if is_reshape else None
