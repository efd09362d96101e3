"""Selection by order. MNN's kernel leaves equal values in no particular order, so ties are settled around it."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import Builder, Node, Value
from nnferry.ops.sorting import top_k_with_ties_restored
from nnferry.passes.adapters import move_axis_last
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@RULES.on("top_k")
def stabilize_top_k(b: Builder, node: Node) -> list[Value]:
    if node.outputs[1].uses:
        # In half precision a transpose rounds, so one inside would leave the values unequal to those they came from.
        return move_axis_last(b, node) or top_k_with_ties_restored(b, *node.operands, **node.attrs)
    return b.emit("top_k_any_ties", *node.operands, **node.attrs)


RULES.on("top_k_any_ties")(move_axis_last)


@KERNELS.emits("top_k_any_ties")
def top_k(out: Emitter, node: Node) -> None:
    parameters = ("TopKV2", {"sorted": True, "largest": node.attrs["largest"]})
    out.define_all(node.outputs, out.add_many(2, "TopKV2", parameters, *map(out.plain, node.operands)))
