"""Reductions and running totals."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import COMMON, SINGLE, direct, dtypes
from nnferry.ir import INT32, INT64, Builder, Node, Value, constant, dims
from nnferry.ops.slicing import prepend, slice_axis
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_ORDERED = COMMON | dtypes("i1 u1")

KERNELS.emits("arg_max", types=_ORDERED)(direct("ArgMax", axis="axis"))
KERNELS.emits("arg_min", types=_ORDERED)(direct("ArgMin", axis="axis"))


def _is_global_pool(node: Node) -> bool:
    return node.output.rank == 4 and sorted(node.attrs["axes"]) == [2, 3] and 0 not in node.input(0).shape


# As a pool it stays in the runtime's blocked layout.
KERNELS.emits("reduce_mean", types=SINGLE, when=_is_global_pool)(direct("GlobalAveragePool"))


@KERNELS.emits("reduce_sum", "reduce_mean", "reduce_prod", types=COMMON)
@KERNELS.emits("reduce_max", "reduce_min", types=_ORDERED)
def reduce(out: Emitter, node: Node) -> None:
    out.result(node, node.op.title().replace("_", ""), *node.inputs, sorted(node.attrs["axes"]))


@RULES.on("reduce_sum", "reduce_prod")
def convert_reduction_to_running_total(b: Builder, node: Node) -> Value | None:
    """The runtime totals integers in float64 and saturates, but its running totals are exact and wrap around."""
    x = node.input(0)
    is_sum = node.op == "reduce_sum"
    source = widening.input(0) if (widening := x.made_by("cast")) else x
    if x.dtype not in (INT32, INT64) or x.tracked is not None or (is_sum and source.dtype.itemsize < x.dtype.itemsize):
        return None
    for axis in node.attrs["axes"]:
        if not dims.surely_le(1, x.shape[axis]):
            x = prepend(b, x, axis, 0 if is_sum else 1)
        totals = b.cumsum(x, axis=axis) if is_sum else b.cumprod(x, axis=axis)
        x = slice_axis(b, totals, axis, -1)
    return x


@KERNELS.emits("cumsum", types=COMMON)
def cumsum(out: Emitter, node: Node) -> None:
    flags = {name: node.attrs[name] or None for name in ("exclusive", "reverse")}
    out.result(node, "CumSum", *node.inputs, constant(node.attrs["axis"], INT64), **flags)
