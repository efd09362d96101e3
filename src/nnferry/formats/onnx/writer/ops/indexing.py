"""Reading elements by index."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.operands import ANY, BOOLS, dtypes, is_natural
from nnferry.ir import INT32, INT64, Builder, Node, Value
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def index_operand(out: Emitter, indices: Value) -> Input:
    counter = indices.made_by("range")
    if counter and not all(map(is_natural, counter.operands[:2])):
        # The runtime's optimiser takes a gather by a range for a slice, where negative bounds count from the end.
        return out.cast(indices, INT64 if indices.dtype == INT32 else INT32)
    return indices if indices.dtype == INT32 else out.cast(indices)


@KERNELS.emits("gather", "gather_elements", types=ANY)
def gather(out: Emitter, node: Node) -> None:
    x, indices = node.operands
    op_type = "Gather" if node.op == "gather" else "GatherElements"
    out.result(node, op_type, x, index_operand(out, indices), axis=node.attrs["axis"])


@KERNELS.emits("gather_nd", types=ANY, when=lambda node: node.input(1).shape[-1] != 0)
def gather_nd(out: Emitter, node: Node) -> None:
    x, indices = node.operands
    out.result(node, "GatherND", x, out.cast(indices), batch_dims=node.attrs["batch_dims"] or None)


@KERNELS.emits("nonzero", types=BOOLS | dtypes("f4 i4 i8 u1"))
def nonzero(out: Emitter, node: Node) -> None:
    out.result(node, "Transpose", out.step("NonZero", *node.inputs), perm=[1, 0])


@RULES.on("nonzero")
def compare_doubles_before_nonzero(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    return b.nonzero(b.not_equal(x, 0)) if x.dtype == np.float64 else None
