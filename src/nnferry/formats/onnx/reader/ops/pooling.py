"""Pools."""

from __future__ import annotations

import math

from nnferry.formats.onnx.reader.operands import (
    expect_floats,
    expect_integers,
    expect_rank,
    expect_rank_from,
    size_operands,
)
from nnferry.formats.onnx.reader.ops.convolution import window
from nnferry.formats.onnx.reader.table import Ints, NodeContext, reads
from nnferry.frontend.composites.pooling import max_pool_indices
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.windows import explicit_pads, pad_spatial, window_counts, window_span


@reads("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    ctx: NodeContext,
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
    if not ctx.wants(1):
        return [pooled]
    positions = max_pool_indices(b, x, kernel=kernel_shape, ceil_mode=bool(ceil_mode), **geometry)
    sizes = x.shape[2:]
    if storage_order:
        row_major = positions
        positions = b.value(0)
        for axis, size in enumerate(sizes):
            coordinate = b.mod(b.floor_div(row_major, dims.product(sizes[axis + 1 :])), size)
            positions = b.add(positions, b.mul(coordinate, dims.product(sizes[:axis])))
    planes = reshape_to(b, b.range(0, x.shape[0] * x.shape[1], 1), [*x.shape[:2], *[1] * len(sizes)])
    return [pooled, b.add(positions, b.mul(planes, dims.product(sizes)))]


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
def global_pool(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    expect_rank_from(x, 2)
    axes = range(2, x.rank)
    return b.reduce_max(x, axes=axes) if ctx.op_type == "GlobalMaxPool" else b.reduce_mean(x, axes=axes)


def _powers(b: Builder, x: Value, p: float) -> Value:
    expect_floats(x)
    require(p > 0, f"p must be positive, not {p}")
    if p == 2:
        return b.square(x)
    return b.abs(x) if p == 1 else b.pow(b.abs(x), p)


def _root(b: Builder, x: Value, p: float) -> Value:
    if p == 2:
        return b.sqrt(x)
    return x if p == 1 else b.pow(x, 1 / p)


@reads("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: float = 2) -> Value:
    expect_rank_from(x, 2)
    return _root(b, b.reduce_sum(_powers(b, x, p), axes=range(2, x.rank)), p)


@reads("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Zeros fill every window to its full size, so that a mean times that size is the sum."""
    expect_rank(x, len(kernel_shape) + 2)
    geometry = window(kernel_shape, strides, dilations, pads, auto_pad)
    sizes = x.shape[2:]
    starts = explicit_pads(sizes, kernel_shape, **geometry)[: len(sizes)]
    ends = []
    for axis, count in enumerate(window_counts(sizes, kernel_shape, ceil_mode=bool(ceil_mode), **geometry)):
        reach = (count - 1) * geometry["strides"][axis] + window_span(kernel_shape[axis], geometry["dilations"][axis])
        ends.append(dims.maximum(reach - starts[axis] - sizes[axis], 0))
    padded = pad_spatial(b, _powers(b, x, p), [*starts, *ends])
    geometry["pads"] = (0,) * 2 * len(sizes)
    means = b.average_pool(padded, kernel=kernel_shape, **geometry)
    return _root(b, b.mul(means, math.prod(kernel_shape)), p)


@reads("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The indices count through the whole result."""
    count = len(kernel_shape)
    geometry = window(kernel_shape, strides, (), pads)
    expect_rank(x, count + 2)
    expect_integers(indices)
    shape = list(x.shape)
    for axis, stride in enumerate(geometry["strides"]):
        shape[2 + axis] = (shape[2 + axis] - 1) * stride + kernel_shape[axis] - sum(geometry["pads"][axis::count])
    if output_shape is not None:
        shape = size_operands(b, output_shape, "the output shape", x.rank)
    zeros = b.broadcast_to(b.value(0, x.dtype), shape)
    filled = b.scatter_elements(b.flatten(zeros), b.flatten(indices), b.flatten(x), axis=0)
    return reshape_to(b, filled, zeros.shape)
