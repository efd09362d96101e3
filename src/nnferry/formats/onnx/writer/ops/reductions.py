"""Reductions, running totals and top-k."""

from __future__ import annotations

from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.target import COMMON, SINGLE, TARGET, kernel, plain, types
from nnferry.ir import INT32, INT64, Builder, Node, Value, constant, dims
from nnferry.ops.slicing import slice_axis

_ORDERED = COMMON | types("i1 u1")

plain("arg_max", "ArgMax", _ORDERED, axis="axis")
plain("arg_min", "ArgMin", _ORDERED, axis="axis")


def _is_global_pool(node: Node) -> bool:
    return node.output.rank == 4 and sorted(node.attrs["axes"]) == [2, 3] and 0 not in node.input(0).shape


# As a pool it stays in the runtime's blocked layout.
plain("reduce_mean", "GlobalAveragePool", SINGLE, when=_is_global_pool)


@kernel("reduce_sum", COMMON)
@kernel("reduce_mean", COMMON)
@kernel("reduce_prod", COMMON)
@kernel("reduce_max", _ORDERED)
@kernel("reduce_min", _ORDERED)
def reduce(out: Emitter, node: Node) -> None:
    out.result(node, node.op.title().replace("_", ""), *node.inputs, sorted(node.attrs["axes"]))


@TARGET.rewrites("reduce_sum", "reduce_prod")
def exact_integer_totals(b: Builder, node: Node) -> Value | None:
    """The runtime totals integers in float64 and saturates, but its running totals are exact and wrap around."""
    x: Value = node.input(0)
    is_sum = node.op == "reduce_sum"
    source = widening.input(0) if (widening := x.made_by("cast")) else x
    if x.dtype not in (INT32, INT64) or x.tracked is not None or (is_sum and source.dtype.itemsize < x.dtype.itemsize):
        return None
    for axis in node.attrs["axes"]:
        if not dims.surely_le(1, x.shape[axis]):
            x = b.pad(x, [int(position == axis) for position in range(2 * x.rank)], int(not is_sum))
        x = slice_axis(b, (b.cumsum if is_sum else b.cumprod)(x, axis=axis), axis, -1)
    return x


@kernel("cumsum", COMMON)
def cumsum(out: Emitter, node: Node) -> None:
    flags = {name: node.attrs[name] or None for name in ("exclusive", "reverse")}
    out.result(node, "CumSum", *node.inputs, constant(node.attrs["axis"], INT64), **flags)


@kernel("top_k", COMMON)
def top_k(out: Emitter, node: Node) -> None:
    x, k = node.inputs
    count = [int(k.scalar())] if k.is_constant else out.step("Unsqueeze", out.cast(k), [0])
    out.result(node, "TopK", x, count, axis=node.attrs["axis"], largest=node.attrs["largest"])
