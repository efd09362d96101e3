"""Keep a one-dimensional network at rank 4 between its convolutions.

With two dynamic sizes, dropping the kernel's height of 1 and adding it again takes operators that XNNPACK lacks.
So each such squeeze sinks through what follows, until it meets the next unsqueeze and both go.
"""

from __future__ import annotations

from nnferry.ir import OPS, Builder, Node, Value
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.movement import with_rank
from nnferry.passes.adapters import permuted_operands
from nnferry.passes.movement import fits_constant_shape
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_HEIGHT = 1
_ALONG_AXES = ("slice", "split", "pad", "softmax", "reduce_sum", "reduce_mean", "reduce_max", "reduce_min")


def _unsqueezed_source(x: Value) -> Value | None:
    squeeze = x.made_by("squeeze")
    is_lifted = squeeze is not None and x.rank == 3 and squeeze.attrs["axes"] == (_HEIGHT,)
    return squeeze.input(0) if squeeze and is_lifted and not fits_constant_shape(x.shape) else None


def _lifted_axis(axis: int) -> int:
    return axis + 1 if axis >= _HEIGHT else axis


@RULES.on("unsqueeze")
def cancel_unsqueeze(b: Builder, node: Node) -> Value | None:
    return _unsqueezed_source(node.input(0)) if node.attrs["axes"] == (_HEIGHT,) else None


@RULES.on()
def sink_squeeze(b: Builder, node: Node) -> list[Value] | None:
    if node.output.rank != 3 or not (node.op in _ALONG_AXES or OPS[node.op].axis_rule is ELEMENTWISE):
        return None
    positions = permuted_operands(node)
    operands = list(node.inputs)
    if not any(_unsqueezed_source(node.input(position)) for position in positions):
        return None
    for position in positions:
        x = node.input(position)
        if x.rank > 1:
            operands[position] = _unsqueezed_source(x) or b.unsqueeze(with_rank(b, x, 3), axes=[_HEIGHT])
    if node.op == "pad":
        pads_then_zero = b.concat(node.input(1), [0], axis=0)
        operands[1] = b.gather(pads_then_zero, [0, 6, 1, 2, 3, 6, 4, 5], axis=0)  # the height takes that zero
    changes: dict[str, object] = {}
    if "axis" in node.attrs:
        changes["axis"] = _lifted_axis(node.attrs["axis"])
    if "axes" in node.attrs:
        changes["axes"] = [_lifted_axis(axis) for axis in node.attrs["axes"]]
    return [b.squeeze(result, axes=[_HEIGHT]) for result in reapply(b, node, *operands, **changes)]
