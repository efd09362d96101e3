"""Pools."""

from __future__ import annotations

from nnferry.formats.mnn.emitter import TARGET, Emitter
from nnferry.ir import Builder, Node, Value
from nnferry.ops.pool_steps import Pool, as_2d, as_float, without_ceil_mode, without_dilations, without_pads
from nnferry.ops.windows import SAME_UPPER

POOLS = ("max_pool", "average_pool")


@TARGET.rewrites(*POOLS)
def fit_pool(b: Builder, node: Node) -> Value | None:
    """MNN's ceil mode keeps a last window that starts in the padding, so only its floor mode is used."""
    x, pool = node.inputs[0], Pool.of(node)
    if not x.is_float:
        return as_float(b, x, pool)
    return as_2d(b, x, pool) or without_dilations(b, x, pool) or without_ceil_mode(b, x, pool) or _fit_pads(b, x, pool)


def _fit_pads(b: Builder, x: Value, pool: Pool) -> Value | None:
    if isinstance(pool.pads, str):
        pads = pool.own_pads(x.shape[2:])
        if all(isinstance(amount, int) for amount in pads):
            return pool.apply(b, x, pads=pads)
        return None if pool.pads == SAME_UPPER and not pool.count_pads else without_pads(b, x, pool)
    # Every window must hold some data. When padding counts, the end's is taken to be no wider than the start's.
    is_uneven = pool.count_pads and any(map(int.__lt__, pool.pads[:2], pool.pads[2:]))
    return without_pads(b, x, pool) if is_uneven or any(map(int.__ge__, pool.pads, 2 * pool.kernel)) else None


@TARGET.emits(*POOLS, when=lambda node: node.output.is_float)
def pool(out: Emitter, node: Node) -> None:
    attrs = node.attrs
    parameters = {
        "type": "MAXPOOL" if node.op == "max_pool" else "AVEPOOL",
        "kernelY": attrs["kernel"][0],
        "kernelX": attrs["kernel"][1],
        "strideY": attrs["strides"][0],
        "strideX": attrs["strides"][1],
        "ceilModel": False,
        "countType": "INCLUDE_PADDING" if attrs.get("count_pads") else "EXCLUDE_PADDING",
    }
    if attrs["pads"] == SAME_UPPER:
        parameters["padType"] = "SAME"
    elif (pads := attrs["pads"])[:2] == pads[2:]:
        parameters |= {"padY": pads[0], "padX": pads[1]}
    else:
        parameters["pads"] = pads
    out.define(node.output, out.add("Pooling", ("Pool", parameters), out.packed(node.inputs[0])), packed=True)
