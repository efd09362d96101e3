"""Move blocks of the spatial axes of [batch, *spatial, *rest] into the batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir import Builder, TensorType, Value, dims, op, require
from nnferry.ops.movement import or_fresh, reshape_to, size_entries


def check_block(x: Value, block: Sequence[int]) -> None:
    require(0 < len(block) < x.rank and min(block) > 0, f"blocks of {list(block)} do not fit {x.type}")


@op("space_to_batch", index_operands=(1,))
def space_to_batch(x: Value, pads: Value, *, block: tuple[int, ...]) -> TensorType:
    """`pads` holds each spatial axis's start, then each one's end."""
    check_block(x, block)
    amounts = size_entries(pads, "the paddings", 2 * len(block))
    sizes = []
    for size, step, before, after in zip(x.shape[1:], block, amounts, amounts[len(block) :], strict=False):
        padded = or_fresh(None if before is None or after is None else before + size + after)
        require(not dims.surely_different(padded % step, 0), f"blocks of {step} do not divide the size {padded}")
        sizes.append(padded // step)
    return x.type.with_shape([x.shape[0] * math.prod(block), *sizes, *x.shape[1 + len(block) :]])


@space_to_batch.expansion
def _(b: Builder, x: Value, pads: Value, *, block: tuple[int, ...]) -> Value:
    x = b.pad(x, on_every_axis(b, pads, x.rank))
    count = len(block)
    batch = x.shape[0]
    sizes = [x.shape[1 + i] // block[i] for i in range(count)]
    rest = x.shape[1 + count :]
    x = reshape_to(b, x, [batch, *(n for pair in zip(sizes, block, strict=True) for n in pair), dims.product(rest)])
    x = b.transpose(x, perm=[*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1])
    return reshape_to(b, x, [batch * math.prod(block), *sizes, *rest])


def on_every_axis(b: Builder, amounts: Value, rank: int) -> Value:
    before, after = b.emit("split", amounts, axis=0, sizes=[len(amounts.elements()) // 2] * 2)
    rest = [0] * (rank - 1 - len(before.elements()))
    return b.value([0, before, *rest, 0, after, *rest])
