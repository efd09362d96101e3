"""Recognise scaled dot-product attention."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value
from nnferry.ops.movement import move_axis
from nnferry.passes.algebra import both_orders, scalar_operand
from nnferry.passes.rewrite import Rules

RULES = Rules()


def _unscaled(value: Value) -> tuple[Value, float]:
    node = value.only_made_by("mul", "div")
    number = node and scalar_operand(node)
    if node is None or not number:
        return value, 1.0
    return node.input(0), number if node.op == "mul" else 1 / number


@RULES.on("matmul")
def fuse_attention(b: Builder, node: Node) -> Value | None:
    weights, value = node.operands
    softmax = weights.only_made_by("softmax")
    if softmax is None or softmax.attrs["axis"] != weights.rank - 1 or any(node.attrs.values()):
        return None
    masking = softmax.input(0).only_made_by("add")
    readings = both_orders(masking) if masking else [(softmax.input(0), None)]
    for scores, mask in readings:
        scores, scale = _unscaled(scores)
        product = scores.only_made_by("matmul")
        if product is None or product.attrs["transpose_x"]:
            continue
        (query, query_scale), (key, key_scale) = map(_unscaled, product.operands)
        key = key if product.attrs["transpose_y"] else move_axis(b, key, -1, -2)
        b.source = softmax.source
        return b.attention(query, key, value, mask, scale=scale * query_scale * key_scale)
    return None
