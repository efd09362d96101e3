"""A dynamically quantised layer sums products of integers, which overflow float16 before they are scaled."""

from __future__ import annotations

from nnferry.backend.int8.fake_quantize import LAYERS
from nnferry.ir import OPS, Builder, Node, Value
from nnferry.ops import RESHAPES
from nnferry.passes.algebra import both_orders
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_SHARE = 2.0**-10  # of a step: 1 stays a normal number, and 255 times 127 becomes 32


def _holds_integers(x: Value) -> bool:
    while (node := x.producer) is not None and OPS[node.op].moves_data and node.op != "concat":
        x = node.input(0)
    if node is None:
        return False
    if node.op == "sub":
        return all(map(_holds_integers, node.operands))
    if node.op == "dequantize":
        return node.attrs["params"] is not None and bool((node.attrs["params"].scale == 1).all())
    return node.op == "cast" and not node.input(0).is_float


def integer_layer(rounding: Node | None) -> Node | None:
    """The layer, if this node rounds what are whole sums already."""
    x = rounding.input(0) if rounding else None
    while x and (move := x.only_made_by(*RESHAPES, "transpose")):
        x = move.input(0)
    layer = x and x.only_made_by(*LAYERS)
    return layer if layer and all(map(_holds_integers, layer.operands)) else None


@RULES.on("mul")
def scale_before_summing(b: Builder, node: Node) -> Value | None:
    for sums, scale in both_orders(node):
        rounding = sums.only_made_by("round")
        if rounding and (layer := integer_layer(rounding)) and len(layer.operands) == 2:
            (smaller,) = reapply(b, layer, b.mul(layer.input(0), _SHARE), *layer.inputs[1:])
            return b.mul(_moved_alike(b, rounding.input(0), layer, smaller), _enlarged(b, scale))
    return None


def _moved_alike(b: Builder, old: Value, layer: Node, new: Value) -> Value:
    move = old.producer
    assert move is not None
    return new if move is layer else reapply(b, move, _moved_alike(b, move.input(0), layer, new), *move.inputs[1:])[0]


def _enlarged(b: Builder, scale: Value) -> Value:
    """The product of two scales may itself be too small, so the constant one takes the factor."""
    product = scale.made_by("mul")
    if product and product.input(1).is_constant:
        return b.mul(product.input(0), b.mul(product.input(1), 1 / _SHARE))
    return b.mul(scale, 1 / _SHARE)
