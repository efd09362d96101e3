"""Keep the unused channels finite.

The accelerator computes on channels in fours, and fills the last four with zeros. Layers and sums multiply those
by zero, so an infinity or a NaN among them spoils every result.
"""

from __future__ import annotations

from nnferry.backend.int8.fake_quantize import LAYERS
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.fixed_sizes import is_static
from nnferry.ir import Builder, Node, Value
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_LANES = 4
_SUMS = ("reduce_sum", "reduce_mean", "reduce_prod")


def _is_summed_over_channels(x: Value) -> bool:
    seen, pending = {x}, [x]
    while pending:
        for user in pending.pop().users:
            if user.op in LAYERS or (user.op in _SUMS and user.output.shape[-1] != x.shape[-1]):
                return True
            results = {y for y in user.outputs if y.is_float and y.shape[-1:] == x.shape[-1:]} - seen
            seen |= results
            pending += results
    return False


@RULES.on("log", "sqrt", "rsqrt", "div", "floor_div", "mod", "pow")
def fill_unused_channels(b: Builder, node: Node) -> Value | None:
    result = node.output
    if not (result.is_float and result.rank == PORTABLE_RANK and is_static(node)):
        return None
    channels = result.type.static_shape[-1]

    def is_per_channel(x: Value) -> bool:
        return x.shape[-1:] == (channels,) and x.scalar() is None

    def filled(x: Value) -> Value:
        ones = b.broadcast_to(b.value(1, x.dtype), [*x.shape[:-1], -channels % _LANES])
        return b.concat(x, ones, axis=x.rank - 1) if is_per_channel(x) else x

    at_risk = node.input(0 if node.op == "pow" else len(node.inputs) - 1)
    if not (channels % _LANES and is_per_channel(at_risk) and _is_summed_over_channels(result)):
        return None
    return slice_axis(b, reapply(b, node, *map(filled, node.operands))[0], result.rank - 1, 0, channels)
