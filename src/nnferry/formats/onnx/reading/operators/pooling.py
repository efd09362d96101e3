"""Pools."""

from __future__ import annotations

import math

from nnferry.formats.onnx.reading.operators.convolution import window
from nnferry.formats.onnx.reading.operators.operands import expect_floats, expect_rank, expect_rank_from
from nnferry.formats.onnx.reading.registry import Ints, Site, reads
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops import pooling
from nnferry.ops.windows import explicit_pads


@reads("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    node: Site,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    expect_rank(x, len(kernel_shape) + 2)
    geometry = window(kernel_shape, strides, dilations, pads, auto_pad)
    pooled = b.max_pool(x, kernel=kernel_shape, ceil_mode=bool(ceil_mode), **geometry)
    return [pooled]


@reads("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    expect_rank(x, len(kernel_shape) + 2)
    geometry = window(kernel_shape, strides, dilations, pads, auto_pad)
    return b.average_pool(
        x, kernel=kernel_shape, ceil_mode=bool(ceil_mode), count_pads=bool(count_include_pad), **geometry
    )


@reads("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, x: Value, *, node: Site) -> Value:
    expect_rank_from(x, 2)
    return (b.reduce_max if node.op_type == "GlobalMaxPool" else b.reduce_mean)(x, axes=range(2, x.rank))
