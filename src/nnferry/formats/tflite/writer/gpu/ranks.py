"""Compute everything at rank 4.

The accelerator reads the first axis of a shorter shape as a batch, so it broadcasts wrongly between ranks, and some of
its operators take only three axes or four. The reshapes between neighbours cancel.
"""

from __future__ import annotations

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.fixed_sizes import is_static
from nnferry.ir import INT64, OPS, Builder, Node, Value
from nnferry.ops.movement import reshape_to
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_KEEPING_THEIR_RANK = ("identity", "quantize", "dequantize", "fake_quantize", "requantize", "resize", "broadcast_to")
_PRODUCTS = {"linear": (0,), "matmul": (0, 1), "transpose": (0,)}


def lifted(b: Builder, x: Value) -> Value:
    return reshape_to(b, x, [1] * (PORTABLE_RANK - x.rank) + list(x.shape))


def _lifted_operands(node: Node) -> list[int]:
    if node.op == "cast" and INT64 in (node.input(0).dtype, node.output.dtype):
        return []  # it cancels, or stays on the CPU
    if node.op in _PRODUCTS:
        return list(_PRODUCTS[node.op])
    rule = OPS[node.op].axis_rule
    if rule is None or node.op in _KEEPING_THEIR_RANK or (node.op == "gather" and node.input(1).rank != 1):
        return []
    positions = range(len(node.inputs)) if rule.operands is None else rule.operands
    values = {position: node.optional_input(position) for position in positions}
    return [position for position, x in values.items() if x and (x.rank or not x.is_constant)]


@RULES.on("gather")
def flatten_indices(b: Builder, node: Node) -> Value | None:
    x, indices = node.operands
    if indices.rank == 1 or not node.output.type.is_static:
        return None
    return reshape_to(b, reapply(b, node, x, b.flatten(indices))[0], node.output.shape)


@RULES.on()
def lift_to_rank_4(b: Builder, node: Node) -> list[Value] | None:
    positions = _lifted_operands(node)
    added = PORTABLE_RANK - node.output.rank
    if added < 0 or all(node.input(position).rank >= PORTABLE_RANK for position in positions):
        return None
    if not is_static(node):
        return None
    operands = [lifted(b, x) if x and position in positions else x for position, x in enumerate(node.inputs)]
    if node.op in ("pad", "tile"):
        amounts, rank = node.input(1).elements(), node.output.rank
        neutral = [1 if node.op == "tile" else 0] * added
        runs = (amounts[start : start + rank] for start in range(0, len(amounts), rank))
        operands[1] = b.value([amount for run in runs for amount in (*neutral, *run)])
    changes: dict[str, object] = {}
    if "axis" in node.attrs:
        changes["axis"] = node.attrs["axis"] + added
    if "axes" in node.attrs:
        changes["axes"] = [axis + added for axis in node.attrs["axes"]]
    if "perm" in node.attrs:
        changes["perm"] = [*range(added), *(axis + added for axis in node.attrs["perm"])]
    results = reapply(b, node, *operands, **changes)
    return [reshape_to(b, new, old.shape) for new, old in zip(results, node.outputs, strict=True)]
