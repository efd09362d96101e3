"""Pools."""

from __future__ import annotations

import math
from typing import Final

from nnferry.backend.target import Kernels
from nnferry.formats.mnn import HALF_PRECISION
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.ops.reductions import LONGEST_HALF_SUM
from nnferry.formats.mnn.writer.storage_types import gives_floats
from nnferry.ir import Builder, Node, Value
from nnferry.ops.movement import reshape_to
from nnferry.ops.pool_steps import Pool, as_2d, as_float, without_ceil_mode, without_dilations, without_pads
from nnferry.ops.windows import SAME_UPPER, is_padded, pads_of_axes, pads_with_unit_axis
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


POOLS: Final = ("max_pool", "average_pool")

_FLOOR = -(2.0**24)
_FURTHEST_SEARCH = 256  # values
_LAYERS = ("conv", "conv_transpose", "matmul", "layer_norm", "rms_norm", "softmax", "relu", "sigmoid", "tanh", "silu",
           "hard_swish", "exp", "abs", "square", "fake_quantize", "requantize")  # fmt: skip


@RULES.on(*POOLS)
def fit_pool(b: Builder, node: Node) -> Value | None:
    """MNN's ceil mode keeps a last window that starts in the padding, so only its floor mode is used."""
    x = node.input(0)
    pool = Pool.of(node)
    if not x.is_float:
        return as_float(b, x, pool)
    steps = (as_2d, without_dilations, without_ceil_mode, _fit_pads, _in_short_sums)
    return next(filter(None, (step(b, x, pool) for step in steps)), None)


def _in_short_sums(b: Builder, x: Value, pool: Pool) -> Value | None:
    """With precision=low, Pooling sums in float16 and Reduction in float32."""
    terms = [
        min(span, size) if isinstance(size, int) else span for span, size in zip(pool.kernel, x.shape[2:], strict=True)
    ]
    if pool.is_max or math.prod(terms) <= LONGEST_HALF_SUM:
        return None
    batch, channels, height, width = x.shape
    rows, columns = pool.counts(x.shape[2:])
    down, across = pool.kernel
    if (
        not is_padded(pool.pads)
        and (rows * down, columns * across) == (height, width)
        and (rows == 1 or pool.strides[0] == down)
        and (columns == 1 or pool.strides[1] == across)
    ):
        if rows == columns == 1:
            return b.reduce_mean(x, axes=[2, 3])
        tiles = reshape_to(b, x, [batch, channels, rows, down, columns, across])
        return reshape_to(b, b.reduce_mean(tiles, axes=[3, 5]), [batch, channels, rows, columns])
    if min(pool.kernel) == 1:
        if max(terms) > 4 * LONGEST_HALF_SUM:
            b.note(HALF_PRECISION.warning(f"{b.source} sums {max(terms):,} numbers in float16"))
        return None
    for axis in range(2):
        window = {
            name: tuple(size if index == axis else 1 for index, size in enumerate(getattr(pool, name)))
            for name in ("kernel", "strides")
        }
        x = pool.apply(b, x, pads=pads_with_unit_axis(pads_of_axes(pool.pads, axis, axis + 1), 1 - axis), **window)
    return x


def _fit_pads(b: Builder, x: Value, pool: Pool) -> Value | None:
    if isinstance(pool.pads, str):
        pads = pool.own_pads(x.shape[2:])
        if all(isinstance(amount, int) for amount in pads):
            return pool.apply(b, x, pads=pads)
        return None if pool.pads == SAME_UPPER and not pool.count_pads else without_pads(b, x, pool)
    # Every window must hold some data. When padding counts, the end's is taken to be no wider than the start's.
    is_uneven = pool.count_pads and any(start < end for start, end in zip(pool.pads[:2], pool.pads[2:], strict=True))
    has_empty_windows = any(amount >= size for amount, size in zip(pool.pads, 2 * pool.kernel, strict=True))
    return without_pads(b, x, pool) if is_uneven or has_empty_windows else None


@KERNELS.emits(*POOLS, when=gives_floats)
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
    else:
        pads = attrs["pads"]  # before 3.6.1, the kernel goes by padY and padX even where there is a list
        parameters |= {"padY": pads[0], "padX": pads[1], "pads": None if pads[:2] == pads[2:] else pads}
    x = out.packed(node.input(0))
    result = out.add("Pooling", ("Pool", parameters), x)
    if node.op == "max_pool" and _may_hold_masks(node.input(0)):
        # The maximum starts from -2^24. Scaled down, every float is above that, and what remains is added back.
        scaled = out.add("Pooling", ("Pool", parameters), out.binary("MUL", x, out.real(2.0**-104)))
        lower = out.binary("MINIMUM", out.binary("MUL", scaled, out.real(2.0**104)), out.real(_FLOOR))
        result = out.binary("ADD", result, out.binary("SUB", lower, out.real(_FLOOR)))
    out.define(node.output, result, packed=True)


def _may_hold_masks(x: Value) -> bool:
    """Could it hold values below Pooling's floor? Inputs and constants may; what a layer computes is taken not to."""
    pending = [x]
    seen = {x}
    while pending and len(seen) < _FURTHEST_SEARCH:
        value = pending.pop()
        node = value.producer
        if node is None and not (value.is_constant and value.array().min(initial=0) >= _FLOOR):
            return True
        if node is not None and node.op == "log":
            return True
        if node is not None and node.op not in _LAYERS:
            operands = [operand for operand in node.operands if operand.is_float and operand not in seen]
            pending += operands
            seen.update(operands)
    return bool(pending)
