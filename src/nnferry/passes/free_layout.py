"""Rewrites that let transposes cancel, or settle where they move least, beyond what axis rules allow."""

from __future__ import annotations

from typing import Final

from nnferry.ir import Builder, Node, Value
from nnferry.ops.quantization import is_stored
from nnferry.passes.rewrite import Rules, reapply

BEFORE_LAYOUT = Rules()
RULES = Rules()

_ACTIVATIONS: Final = ("relu", "tanh", "sigmoid", "gelu", "silu", "leaky_relu")


@BEFORE_LAYOUT.on("reshape")
def normalize_without_flattening(b: Builder, node: Node) -> Value | None:
    """A group norm of one group. Its reshapes would pin the layout of all around it."""
    norm = node.input(0).only_made_by("layer_norm")
    flatten = norm and norm.input(0).made_by("reshape")
    if norm is None or flatten is None or (x := flatten.input(0)).shape != node.output.shape:
        return None
    if norm.output.shape[:-1] != (x.shape[0], 1) or norm.attrs["axes"] != (2,):
        return None
    if not all(value.size == 1 for value in norm.operands[1:]):
        return None
    affine = [value and b.reshape(value, []) for value in norm.inputs[1:]]
    return reapply(b, norm, x, *affine, axes=range(1, x.rank))[0]


def _keeps_features(node: Node | None) -> bool:
    return node is not None and node.attrs["perm"][-1] == node.output.rank - 1


def _widens(layer: Node) -> bool | None:
    outputs, inputs = layer.input(1).shape
    return outputs > inputs if isinstance(outputs, int) and isinstance(inputs, int) and outputs != inputs else None


@RULES.on("linear")
def transpose_after_narrowing(b: Builder, node: Node) -> Value | None:
    """As around a recurrent layer whose batch comes first."""
    move = node.input(0).only_made_by("transpose")
    if move is None or not _keeps_features(move) or _widens(node) is not False:
        return None
    return reapply(b, move, reapply(b, node, move.input(0), *node.inputs[1:])[0])[0]


@RULES.on("transpose")
def transpose_before_widening(b: Builder, node: Node) -> Value | None:
    activation = node.input(0).only_made_by(*_ACTIVATIONS)
    layer = (activation or node).input(0).only_made_by("linear", "gather")
    if layer is None or not _keeps_features(node):
        return None
    if layer.op == "linear" and _widens(layer):
        (y,) = reapply(b, layer, reapply(b, node, layer.input(0))[0], *layer.inputs[1:])
    elif layer.op == "gather" and is_stored(table := layer.input(0)) and (table.rank, layer.attrs["axis"]) == (2, 0):
        (y,) = reapply(b, layer, table, b.transpose(layer.input(1), perm=node.attrs["perm"][:-1]))
    else:
        return None
    return reapply(b, activation, y)[0] if activation else y


@BEFORE_LAYOUT.on("gather")
def pick_before_transpose(b: Builder, node: Node) -> Value | None:
    """Such as a sequence's last step."""
    move, index = node.input(0).only_made_by("transpose"), node.input(1)
    if move is None or index.rank:
        return None
    perm = move.attrs["perm"]
    picked = perm[node.attrs["axis"]]
    rest = [axis - (axis > picked) for axis in perm if axis != picked]
    return b.transpose(b.gather(move.input(0), index, axis=picked), perm=rest)
