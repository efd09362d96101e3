"""Reductions and running totals."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.storage_types import TYPE_NAMES, storage
from nnferry.ir import Node, OpName, dims

KERNELS: Kernels[Emitter] = Kernels()

# With precision=low, Pooling and CumSum sum in float16, and Reduction in float32. This many terms lose under 1%.
LONGEST_HALF_SUM = 64

_OPERATIONS: dict[OpName, str] = {
    "reduce_sum": "SUM", "reduce_prod": "PROD", "reduce_mean": "MEAN", "reduce_max": "MAXIMUM",
    "reduce_min": "MINIMUM", "reduce_any": "ANY", "reduce_all": "ALL",
}  # fmt: skip


# A mean of integers would be truncated after each run of axes.
@KERNELS.emits(*_OPERATIONS, when=lambda node: node.op != "reduce_mean" or node.output.is_float)
def reduction(out: Emitter, node: Node) -> None:
    (x,) = node.operands
    axes = sorted(node.attrs["axes"])
    is_small_image = x.rank == 4 and axes == [2, 3] and dims.surely_le(x.shape[2] * x.shape[3], LONGEST_HALF_SUM)
    if node.op == "reduce_mean" and out.is_packed(x) and is_small_image:
        pool = {"isGlobal": True, "type": "AVEPOOL", "countType": "EXCLUDE_PADDING"}
        out.define(node.output, out.add("Pooling", ("Pool", pool), out.packed(x)), packed=True)
        return
    tensor = out.plain(x)
    # Over several axes at once, an empty operand leaves all but one result unwritten.
    for run in [axes] if x.type.is_static else [[axis] for axis in axes]:
        parameters = {"operation": _OPERATIONS[node.op], "dim": run, "keepDims": True}
        tensor = out.add("Reduction", ("ReductionParam", parameters | {"dType": TYPE_NAMES[storage(x.dtype)]}), tensor)
    out.define(node.output, tensor)


# These kernels read integers as if their bits were floats.
@KERNELS.emits("arg_max", "arg_min", when=lambda node: node.input(0).is_float)
def position(out: Emitter, node: Node) -> None:
    kind = "ArgMax" if node.op == "arg_max" else "ArgMin"
    axis = node.attrs["axis"]
    positions = out.add(kind, ("ArgMax", {"axis": axis, "topK": 1}), out.plain(node.input(0)))
    out.define(node.output, out.after_rank_change(out.unsqueeze(positions, [axis]), node.output))


def _sums_in_order(node: Node) -> bool:
    """The expansion sums in a tree, which half precision bears. For a dynamic size it would be a loop."""
    is_long = (
        node.output.is_float
        and isinstance(size := node.output.shape[node.attrs["axis"]], int)
        and size > 2 * LONGEST_HALF_SUM
    )
    return not (node.attrs["exclusive"] or is_long)


@KERNELS.emits("cumsum", when=_sums_in_order)
def cumsum(out: Emitter, node: Node) -> None:
    parameters = ("CumSum", {"reverse": node.attrs["reverse"]})
    out.define(node.output, out.add("CumSum", parameters, out.plain(node.input(0)), out.ints(node.attrs["axis"])))
