"""Pools over [batch, channels, *spatial]. A global pool is a reduction. Expansions are the steps in `pool_steps`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nnferry.ir import Array, Builder, OpName, TensorType, Value, op, require
from nnferry.ops import pool_steps as steps
from nnferry.ops.elementwise import FLOATS, NUMBERS, check_operands
from nnferry.ops.windows import Pads, Sizes, pad_array, static, tap_views, widened, window_counts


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


def _combined(function: np.ufunc, x: Array, pool: steps.Pool, fill: float) -> Array:
    sizes = x.shape[-len(pool.kernel) :]
    padded = pad_array(x, static(pool.reach(sizes)), fill)
    views = tap_views(padded, static(pool.counts(sizes)), pool.kernel, pool.strides, pool.dilations)
    return functools.reduce(function, views)


@max_pool.reference
def _(x: Array, **attrs: Any) -> Array:
    return _combined(np.maximum, x, steps.Pool("max_pool", **attrs), steps.lowest(x.dtype))


@average_pool.reference
def _(x: Array, **attrs: Any) -> Array:
    pool = steps.Pool("average_pool", **attrs)
    sizes = x.shape[2:]
    total = _combined(np.add, widened(x), pool, 0)
    counted = pad_array(np.ones(sizes, total.dtype), static(pool.own_pads(sizes)), pool.count_pads)
    counted = pad_array(counted, (0,) * len(sizes) + pool.strides)
    views = tap_views(counted, total.shape[2:], pool.kernel, pool.strides, pool.dilations)
    return np.asarray(total / np.maximum(functools.reduce(np.add, views), 1), x.dtype)


def _expand(name: OpName, b: Builder, x: Value, **attrs: Any) -> Value | None:
    pool = steps.Pool(name, **attrs)
    return (
        steps.as_float(b, x, pool)
        or steps.as_2d(b, x, pool)
        or steps.without_ceil_mode(b, x, pool)
        or steps.without_pads(b, x, pool)
        or steps.without_dilations(b, x, pool)
        or (None if x.is_float else steps.by_slices(b, x, pool))
    )


max_pool.expansion(functools.partial(_expand, "max_pool"))
average_pool.expansion(functools.partial(_expand, "average_pool"))
