"""Elementwise layers of two or more operands, stored or computed."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import Builder, Shape, Value, require
from nnferry.ir.types import normalize_axis, same_size
from nnferry.ops import norms
from nnferry.ops.movement import reshape_to


@reads("Eltwise", param="eltwise_param")
def eltwise(b: Builder, first: Value, *others: Value, operation: str, coeff: Sequence[float]) -> Value:
    operands = [first, *others]
    for other in others:
        require(other.rank == first.rank, f"it cannot combine {first.type} and {other.type}")
        for size, other_size in zip(first.shape, other.shape, strict=True):
            same_size(size, other_size, "the sizes of its bottoms")
    if coeff:
        require(
            operation == "SUM" and len(coeff) == len(operands), "only a sum takes coefficients, one for each bottom"
        )
        operands = [b.mul(operand, factor) for operand, factor in zip(operands, coeff, strict=True)]
    return functools.reduce({"PROD": b.mul, "SUM": b.add, "MAX": b.maximum}[operation], operands)


@reads("Axpy")
def axpy(b: Builder, factor: Value, x: Value, y: Value) -> Value:
    """SENet's: each channel of each image has its own factor."""
    require(x.rank >= 2, f"{x.type} has no channels")
    factor = reshape_to(b, factor, [*x.shape[:2], *[1] * (x.rank - 2)])
    return eltwise(b, b.mul(x, factor), y, operation="SUM", coeff=())


def _covered_shape(x: Value, operand: Value | None, axis: int, num_axes: int) -> Shape:
    """The sizes of x, from `axis` on, that a scale or bias has."""
    axis = normalize_axis(axis, x.rank)
    count = x.rank - axis if num_axes == -1 else num_axes
    if operand is not None:
        count = operand.rank
    require(0 <= count <= x.rank - axis, f"{count} axes from axis {axis} do not fit in {x.type}")
    for size, own in zip(x.shape[axis:], operand.shape if operand is not None else (), strict=False):
        same_size(size, own, "the sizes of its bottoms")
    return x.shape[axis : axis + count]


def _from_axis(b: Builder, operand: Value, x: Value, axis: int) -> Value:
    return b.unsqueeze(operand, axes=range(operand.rank, x.rank - axis % x.rank))


@reads("Scale", param="scale_param")
def scale(
    b: Builder, x: Value, factor: Value | None = None, *, ctx: NodeContext, axis: int, num_axes: int, bias_term: bool
) -> Value:
    shape = _covered_shape(x, factor, axis, num_axes)
    learned, bias = ctx.blobs(shape if factor is None else None, shape if bias_term else None)
    return norms.scale_and_shift(b, x, _from_axis(b, factor or learned, x, axis), bias and _from_axis(b, bias, x, axis))


@reads("Bias", param="bias_param")
def add_bias(b: Builder, x: Value, bias: Value | None = None, *, ctx: NodeContext, axis: int, num_axes: int) -> Value:
    shape = _covered_shape(x, bias, axis, num_axes)
    return b.add(x, _from_axis(b, bias or ctx.blobs(shape)[0], x, axis))
