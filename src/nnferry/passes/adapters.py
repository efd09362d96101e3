"""Ways for a target's rewrites to fit a node to a kernel: another layout, or another element type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.ir import OPS, Builder, DType, Node, Value, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import inverse_permutation, move_axis, with_rank
from nnferry.ops.slicing import LONGEST_STEP
from nnferry.passes.rewrite import reapply


def channels_last(b: Builder, node: Node) -> Value:
    """A channels-first op (convolution, pool...) as its channels-last twin between two transposes."""
    (result,) = reapply(b, node, move_axis(b, node.input(0), 1, -1), *node.inputs[1:], **{CHANNELS_LAST: True})
    return move_axis(b, result, -1, 1)


def permuted_operands(node: Node) -> Sequence[int]:
    """The positions of the operands that the node's axis rule permutes."""
    rule = OPS[node.op].axis_rule
    assert rule is not None, f"{node.op} has no axis rule"
    positions = range(len(node.inputs)) if rule.operands is None else rule.operands
    return [position for position in positions if (value := node.optional_input(position)) and value.rank]


def apply_permuted(b: Builder, node: Node, perm: Sequence[int], operands: Sequence[Value | None]) -> list[Value]:
    """The node's op on operands that are already transposed by `perm`. The results are transposed alike."""
    rule = OPS[node.op].axis_rule
    operands = list(operands)
    new_axis = inverse_permutation(perm)
    assert rule is not None
    for position in rule.per_axis:
        vector = node.input(position)
        runs = range(0, vector.type.static_shape[0], len(perm))
        operands[position] = b.gather(vector, [run + axis for run in runs for axis in perm], axis=0)
    changes: dict[str, object] = {}
    if "axis" in node.attrs:
        changes["axis"] = new_axis[node.attrs["axis"]]
    if "axes" in node.attrs:
        changes["axes"] = [new_axis[axis] for axis in node.attrs["axes"]]
    return reapply(b, node, *operands, **changes)


def permuted(b: Builder, node: Node, perm: Sequence[int]) -> list[Value]:
    """The same results, computed on operands transposed by `perm`; for instance to bring an axis last."""
    operands = list(node.inputs)
    for position in permuted_operands(node):
        operands[position] = b.transpose(with_rank(b, node.input(position), len(perm)), perm=perm)
    return [b.transpose(result, perm=inverse_permutation(perm)) for result in apply_permuted(b, node, perm, operands)]


def move_axis_last(b: Builder, node: Node) -> list[Value] | None:
    """A rule for the ops whose kernel works only along the last axis."""
    axis = node.attrs["axis"]
    others = [other for other in range(node.output.rank) if other != axis]
    return None if axis == node.output.rank - 1 else permuted(b, node, [*others, axis])


def broadcast_operands(b: Builder, node: Node) -> list[Value]:
    """An elementwise op on operands that already have the result's shape."""
    shape = list(broadcast_shapes(*(x.shape for x in node.operands)))
    return reapply(b, node, *(b.broadcast_to(x, shape) for x in node.operands))


def clamp_slice_steps(b: Builder, node: Node) -> list[Value] | None:
    """A rule for the runtimes that compute positions in int32."""
    steps = tuple(max(-LONGEST_STEP, min(step, LONGEST_STEP)) for step in node.attrs["steps"])
    return None if steps == node.attrs["steps"] else reapply(b, node, steps=steps)


def computed_as(b: Builder, node: Node, old: DType, new: DType) -> list[Value]:
    """The same results, with every operand of one type cast to another. The caller knows that the values fit."""
    operands = [
        b.cast(value, dtype=new) if value is not None and value.dtype == old else value for value in node.inputs
    ]
    results = reapply(b, node, *operands)
    return [cast_back(b, node, result, wanted.dtype) for result, wanted in zip(results, node.outputs, strict=True)]


def cast_back(b: Builder, node: Node, result: Value, dtype: DType) -> Value:
    """The extreme of no elements is the limit of the wider type, which must become that of the node's own."""
    if node.op in ("reduce_max", "reduce_min") and dtype.kind in "iu" and dtype.itemsize < result.dtype.itemsize:
        sizes = [node.input(0).shape[axis] for axis in node.attrs["axes"]]
        if not all(dims.surely_le(1, size) for size in sizes):
            limits = np.iinfo(dtype)
            result = b.maximum(result, limits.min) if node.op == "reduce_max" else b.minimum(result, limits.max)
    return b.cast(result, dtype=dtype)
