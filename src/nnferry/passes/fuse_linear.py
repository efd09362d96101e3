"""Turn matrix products with stored weights into linear layers, and fold transposes into matrix products."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, dims
from nnferry.ir.op_names import AttributeName
from nnferry.ops.movement import inverse_permutation, move_axis, reshape_to
from nnferry.ops.quantization import is_stored
from nnferry.passes.movement import moves_nothing
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


@RULES.on("matmul")
def convert_matmul_to_linear(b: Builder, node: Node) -> Value | None:
    x, weight = node.operands
    if not (x.is_float and is_stored(weight) and dims.product(weight.shape[:-2]) == 1 and weight.rank <= x.rank):
        return None
    weight = b.reshape(weight, weight.shape[-2:])
    x = move_axis(b, x, -1, -2) if node.attrs["transpose_x"] else x
    return b.linear(x, weight if node.attrs["transpose_y"] else b.transpose(weight, perm=(1, 0)))


@RULES.on("matmul")
def fold_transpose_into_matmul(b: Builder, node: Node) -> Value | None:
    flags: tuple[AttributeName, ...] = ("transpose_x", "transpose_y")
    for position, flag in enumerate(flags):
        inner = node.input(position).only_made_by("transpose")
        if inner is not None and _swaps_last_axes(inner.attrs["perm"]):
            operands = node.operands
            operands[position] = inner.input(0)
            return reapply(b, node, *operands, **{flag: not node.attrs[flag]})[0]
    return None


def _swaps_last_axes(perm: tuple[int, ...]) -> bool:
    rank = len(perm)
    return perm == (*range(rank - 2), rank - 1, rank - 2)


def _can_reorder(weight: Value) -> bool:
    """Are these stored weights of one layer's own, whose scales (if any) do not vary along the features?"""
    params = node.attrs["params"] if (node := weight.made_by("dequantize")) else None
    return is_stored(weight) and len(weight.uses) == 1 and not (params and (params.axis or params.block_size))


@RULES.on("linear")
def fold_transpose_into_weights(b: Builder, node: Node) -> Value | None:
    """Flattening a transposed tensor only reorders the features, which the weights can do instead."""
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    flatten = x.only_made_by("reshape")
    inner = flatten and flatten.input(0).only_made_by("transpose")
    if inner is None or not _can_reorder(weight):
        return None
    source = inner.input(0)
    perm = inner.attrs["perm"]
    shape = inner.output.shape
    kept = next((axis for axis in range(len(shape)) if dims.product(shape[axis:]) == weight.shape[1]), None)
    if kept is None or perm[:kept] != tuple(range(kept)) or moves_nothing(source.shape, perm):
        return None
    order = inverse_permutation([0, *(axis - kept + 1 for axis in perm[kept:])])
    weight = b.reshape(b.transpose(b.reshape(weight, [-1, *shape[kept:]]), perm=order), weight.shape)
    return reapply(b, node, reshape_to(b, source, x.shape), weight, bias)[0]
