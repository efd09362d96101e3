"""Turn matrix products with stored weights into linear layers, and fold transposes into matrix products."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.movement import inverse_permutation, move_axis, reshape_to
from nnferry.ops.quantization import is_stored
from nnferry.passes.movement import moves_nothing
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


@RULES.on("matmul")
def matmul_as_linear(b: Builder, node: Node) -> Value | None:
    x, weight = node.inputs
    if not (x.is_float and is_stored(weight) and dims.product(weight.shape[:-2]) == 1 and weight.rank <= x.rank):
        return None
    weight = b.reshape(weight, weight.shape[-2:])
    x = move_axis(b, x, -1, -2) if node.attrs["transpose_x"] else x
    return b.linear(x, weight if node.attrs["transpose_y"] else b.transpose(weight, perm=(1, 0)))


@RULES.on("matmul")
def transpose_as_flag(b: Builder, node: Node) -> Value | None:
    for position, flag in enumerate(("transpose_x", "transpose_y")):
        inner = node.inputs[position].only_made_by("transpose")
        if inner is not None and inner.attrs["perm"] == (
            *range(inner.output.rank - 2),
            inner.output.rank - 1,
            inner.output.rank - 2,
        ):
            operands = list(node.inputs)
            operands[position] = inner.inputs[0]
            return reapply(b, node, *operands, **{flag: not node.attrs[flag]})[0]
    return None


def _can_reorder(weight: Value) -> bool:
    """Are these stored weights of one layer's own, whose scales (if any) do not vary along the features?"""
    params = node.attrs["params"] if (node := weight.made_by("dequantize")) else None
    return is_stored(weight) and len(weight.uses) == 1 and not (params and (params.axis or params.block_size))


@RULES.on("linear")
def flattened_transpose_into_weights(b: Builder, node: Node) -> Value | None:
    """Flattening a transposed tensor only reorders the features, which the weights can do instead."""
    x, weight, bias = node.inputs
    flatten = x.only_made_by("reshape")
    inner = flatten and flatten.input(0).only_made_by("transpose")
    if inner is None or not _can_reorder(weight):
        return None
    source, perm, shape = inner.inputs[0], inner.attrs["perm"], inner.output.shape
    kept = next((axis for axis in range(len(shape)) if dims.product(shape[axis:]) == weight.shape[1]), None)
    if kept is None or perm[:kept] != tuple(range(kept)) or moves_nothing(source.shape, perm):
        return None
    order = inverse_permutation([0, *(axis - kept + 1 for axis in perm[kept:])])
    weight = b.reshape(b.transpose(b.reshape(weight, [-1, *shape[kept:]]), perm=order), weight.shape)
    return reapply(b, node, reshape_to(b, source, x.shape), weight, bias)[0]
