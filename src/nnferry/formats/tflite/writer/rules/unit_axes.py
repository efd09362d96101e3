"""Keep a one-dimensional network at rank 4 between its convolutions.

With two dynamic sizes, dropping the kernel's height of 1 and adding it again takes operators that XNNPACK lacks.
So each such squeeze sinks through what follows, until it meets the next unsqueeze and both go.
"""

from __future__ import annotations

from nnferry.formats.tflite.writer.ops.movement import has_constant_form
from nnferry.ir import OPS, Builder, Node, Value
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.movement import with_rank
from nnferry.passes.adapters import permuted_operands
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_HEIGHT = 1
_ALONG_AXES = ("slice", "split", "pad", "softmax", "reduce_sum", "reduce_mean", "reduce_max", "reduce_min")


def _unsqueezed_source(x: Value) -> Value | None:
    squeeze = x.made_by("squeeze")
    is_lifted = squeeze is not None and x.rank == 3 and squeeze.attrs["axes"] == (_HEIGHT,)
    return squeeze.input(0) if squeeze and is_lifted and not has_constant_form(x.shape) else None


@RULES.on("unsqueeze")
def cancel(b: Builder, node: Node) -> Value | None:
    return _unsqueezed_source(node.input(0)) if node.attrs["axes"] == (_HEIGHT,) else None


@RULES.on()
def sink(b: Builder, node: Node) -> list[Value] | None:
    if node.output.rank != 3 or not (node.op in _ALONG_AXES or OPS[node.op].axis_rule is ELEMENTWISE):
        return None
    positions, operands = permuted_operands(node), list(node.inputs)
    if not any(_unsqueezed_source(operands[position]) for position in positions):
        return None
    for position in positions:
        x = operands[position]
        if x.rank > 1:
            operands[position] = _unsqueezed_source(x) or b.unsqueeze(with_rank(b, x, 3), axes=[_HEIGHT])
    if node.op == "pad":
        operands[1] = b.gather(b.concat(operands[1], [0], axis=0), [0, 6, 1, 2, 3, 6, 4, 5], axis=0)
    changes: dict[str, object] = {}
    if "axis" in node.attrs:
        changes["axis"] = node.attrs["axis"] + (node.attrs["axis"] >= _HEIGHT)
    if "axes" in node.attrs:
        changes["axes"] = [axis + (axis >= _HEIGHT) for axis in node.attrs["axes"]]
    return [b.squeeze(result, axes=[_HEIGHT]) for result in reapply(b, node, *operands, **changes)]
