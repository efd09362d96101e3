"""Pools over [batch, channels, *spatial]. A global pool is a reduction."""

from __future__ import annotations

from nnferry.ir import TensorType, Value, op, require
from nnferry.ops.elementwise import FLOATS, NUMBERS, check_operands
from nnferry.ops.windows import Pads, window_counts

Sizes = tuple[int, ...]


def _pooled(x: Value, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Pads, ceil_mode: bool) -> TensorType:
    require(x.rank >= 3, f"cannot pool {x.type}")
    return x.type.with_shape([*x.shape[:2], *window_counts(x.shape[2:], kernel, strides, dilations, pads, ceil_mode)])


@op("max_pool")
def max_pool(
    x: Value, *, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Pads, ceil_mode: bool = False
) -> TensorType:
    """Padding never wins."""
    check_operands(NUMBERS, x)
    return _pooled(x, kernel, strides, dilations, pads, ceil_mode)


@op("average_pool")
def average_pool(
    x: Value,
    *,
    kernel: Sizes,
    strides: Sizes,
    dilations: Sizes,
    pads: Pads,
    ceil_mode: bool = False,
    count_pads: bool = False,
) -> TensorType:
    """`count_pads` counts the padding as zeros. What `ceil_mode` reaches beyond the padding is never counted."""
    check_operands(FLOATS, x)
    return _pooled(x, kernel, strides, dilations, pads, ceil_mode)
