"""Reductions and running totals."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter, around
from nnferry.ir import FLOAT32, Node, dims

KERNELS: Kernels[Emitter] = Kernels()

_OPERATIONS = {
    "reduce_sum": 0, "reduce_mean": 3, "reduce_max": 4, "reduce_any": 4, "reduce_min": 5, "reduce_all": 5,
    "reduce_prod": 6,
}  # fmt: skip


@KERNELS.emits("reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "reduce_any", "reduce_all")
@KERNELS.emits("reduce_mean", types=[FLOAT32])
def reduction(out: Emitter, node: Node) -> None:
    """A global pool is much the quicker."""
    mat = out.layout(node, 0).mat
    axes = sorted(out.mat_axis(node, axis) for axis in node.attrs["axes"])
    if node.op in ("reduce_mean", "reduce_max") and len(mat) > 1 and axes == list(range(1, len(mat))):
        image = out.operand(node, 0, (mat[0], dims.product(mat[1:-1]), mat[-1]))
        out.result(node, out.add("Pooling", [image], {0: node.op == "reduce_mean", 4: 1}, mat[:1]))
    else:
        out.compute(node, "Reduction", [out.operand(node, 0)], {0: _OPERATIONS[node.op], 1: 0, 3: axes, 4: 1, 5: 1})


@KERNELS.emits("cumsum", when=lambda node: not node.attrs["exclusive"] and not node.attrs["reverse"])
def cumsum(out: Emitter, node: Node) -> None:
    mat, axis = out.layout(node).mat, out.mat_axis(node, node.attrs["axis"])
    if len(mat) > 3:
        mat, axis = around(mat, axis), 1
    out.result(node, out.add("CumulativeSum", [out.operand(node, 0, mat)], {0: axis}))
