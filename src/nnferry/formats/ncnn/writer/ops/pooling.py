"""Pools."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.ops.windows import per_axis, same_or_fixed_pads
from nnferry.ir import Node
from nnferry.ops.pool_steps import Pool
from nnferry.ops.windows import SAME_UPPER, Pads

KERNELS: Kernels[Emitter] = Kernels()

_ROUNDS_DOWN, _SAME_UPPER, _SAME_LOWER = 1, 2, 3


def _pads(node: Node) -> Pads | None:
    """None unless the kernel is right. With SAME, an average counts the padding whatever it is told."""
    pool, x = Pool.of(node), node.input(0)
    if x.rank != 4 or pool.ceil_mode or max(pool.dilations) > 1:
        return None
    pads = same_or_fixed_pads(x.shape[2:], pool.kernel, pool.strides, pool.dilations, pool.pads)
    if pads is None or isinstance(pads, str):
        return pads if pool.is_max or pool.count_pads else None
    return pads if all(amount < size for amount, size in zip(pads, 2 * pool.kernel, strict=True)) else None


@KERNELS.emits("max_pool", "average_pool", when=_pads)
def pool(out: Emitter, node: Node) -> None:
    pool, pads = Pool.of(node), _pads(node) or ()
    settings = {0: int(not pool.is_max), **per_axis((1, 11), pool.kernel), **per_axis((2, 12), pool.strides)}
    if isinstance(pads, str):
        settings[5] = _SAME_UPPER if pads == SAME_UPPER else _SAME_LOWER
    else:
        settings |= {5: _ROUNDS_DOWN, **per_axis((3, 13), pads[:2]), **per_axis((14, 15), pads[2:])}
    out.compute(node, "Pooling", [out.operand(node, 0)], settings | {6: pool.count_pads or not any(pads)})
