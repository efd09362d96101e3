"""Convolutions over [batch, channels, *spatial]. Their expansions are the steps in `convolution_steps`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnferry.ir import Array, Builder, Dim, ShapeError, TensorType, Value, dims, op, require
from nnferry.ir.types import format_shape, same_size
from nnferry.ops import convolution_steps as steps
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.interpolation import precise, sample
from nnferry.ops.movement import reshape_to
from nnferry.ops.windows import (
    Pads,
    Sizes,
    check_window,
    explicit_pads,
    pad_array,
    static,
    tap_views,
    widened,
    window_counts,
    window_positions,
    window_span,
)


def _check(x: Value, weight: Value, bias: Value | None, groups: int) -> tuple[int, ...]:
    check_operands(FLOATS, x, weight, *filter(None, [bias]))
    if x.rank < 3 or weight.rank != x.rank or not weight.type.is_static:
        raise ShapeError(f"cannot apply weights {weight.type} to {x.type}")
    shape = weight.type.static_shape
    if groups <= 0 or min(shape) <= 0 or shape[0] % groups:
        raise ShapeError(f"weights {weight.type} do not make {groups} groups")
    return shape


def _result(x: Value, bias: Value | None, channels: int, spatial: list[Dim]) -> TensorType:
    if bias is not None and bias.shape != (channels,):
        raise ShapeError(f"the bias is {bias.type}, for {channels} channels")
    return TensorType(x.dtype, (x.shape[0], channels, *spatial))


@op("conv", has_weights=True)
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    pads: Pads,
    groups: int = 1,
) -> TensorType:
    """The weight is [out, in / groups, *kernel]."""
    outputs, inputs, *kernel = _check(x, weight, bias, groups)
    same_size(x.shape[1], inputs * groups, "the channels of the data and of the weights")
    return _result(x, bias, outputs, window_counts(x.shape[2:], kernel, strides, dilations, pads))


@conv.reference
def _(
    x: Array, weight: Array, bias: Array | None, *, strides: Sizes, dilations: Sizes, pads: Pads, groups: int
) -> Array:
    batch = len(x)
    outputs, inputs = weight.shape[:2]
    kernel = weight.shape[2:]
    counts = static(window_counts(x.shape[2:], kernel, strides, dilations, pads))
    padded = pad_array(widened(x), static(explicit_pads(x.shape[2:], kernel, strides, dilations, pads)))
    taps = np.moveaxis(widened(weight).reshape(groups, outputs // groups, inputs, -1), -1, 0).copy()
    total = np.zeros((batch, groups, outputs // groups, math.prod(counts)), padded.dtype)
    for tap, view in zip(taps, tap_views(padded, counts, kernel, strides, dilations), strict=True):
        columns = np.ascontiguousarray(view).reshape(batch, groups, inputs, math.prod(counts))
        total += tap * columns if inputs == 1 else tap @ columns
    return _with_bias(total.reshape(batch, outputs, *counts), bias).astype(x.dtype, copy=False)


def _with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


@conv.expansion
def _(b: Builder, x: Value, weight: Value, bias: Value | None, **attrs: Any) -> Value | None:
    window = steps.Conv("conv", x, weight, bias, **attrs)
    return (
        steps.as_2d(b, window)
        or steps.without_idle_dilations(b, window)
        or steps.without_pads(b, window)
        or steps.without_groups(b, window)
    )


@op("conv_transpose", has_weights=True)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    pads: tuple[int, ...],
    groups: int = 1,
) -> TensorType:
    """The weight is [in, out / groups, *kernel].

    `pads` are cut from the full result. A negative one extends it with the bias alone, as output padding does.
    """
    inputs, outputs, *kernel = _check(x, weight, bias, groups)
    same_size(x.shape[1], inputs, "the channels of the data and of the weights")
    check_window(len(kernel), kernel, strides, dilations, pads)
    spatial = [
        (size - 1) * strides[axis] + window_span(kernel[axis], dilations[axis]) - pads[axis] - pads[len(kernel) + axis]
        for axis, size in enumerate(x.shape[2:])
    ]
    return _result(x, bias, outputs * groups, spatial)


@conv_transpose.reference
def _(
    x: Array, weight: Array, bias: Array | None, *, strides: Sizes, dilations: Sizes, pads: Sizes, groups: int
) -> Array:
    batch = len(x)
    sizes = x.shape[2:]
    inputs, outputs = weight.shape[:2]
    kernel = weight.shape[2:]
    columns = widened(x).reshape(batch, groups, inputs // groups, math.prod(sizes))
    taps = widened(weight).reshape(groups, inputs // groups, outputs, -1).transpose(3, 0, 2, 1).copy()
    full = [(n - 1) * s + window_span(k, d) for n, s, k, d in zip(sizes, strides, kernel, dilations, strict=True)]
    total = np.zeros((batch, groups * outputs, *full), columns.dtype)
    for tap, view in zip(taps, tap_views(total, sizes, kernel, strides, dilations), strict=True):
        view += (tap @ columns).reshape(view.shape)
    total = pad_array(total, [max(-amount, 0) for amount in pads])
    kept = [slice(max(pads[axis], 0), -max(pads[len(sizes) + axis], 0) or None) for axis in range(len(sizes))]
    return _with_bias(total[(..., *kept)], bias).astype(x.dtype, copy=False)


@conv_transpose.expansion
def _(b: Builder, x: Value, weight: Value, bias: Value | None, **attrs: Any) -> Value | None:
    window = steps.Conv("conv_transpose", x, weight, bias, **attrs)
    if window.groups > 1 and window.groups == weight.shape[0] and x.rank == 4:
        return steps.transposed_as_conv(b, window)  # one depthwise convolution beats one node for each channel
    return (
        steps.as_2d(b, window)
        or steps.without_groups(b, window)
        or steps.without_dilations(b, window)
        or steps.without_pads(b, window)
        or steps.transposed_as_conv(b, window)
    )


@op("deform_conv")
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    pads: tuple[int, ...],
    groups: int = 1,
    offset_groups: int = 1,
) -> TensorType:
    """As ONNX's DeformConv."""
    result: Any = conv.type_rule(x, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=groups)
    check_operands(FLOATS, x, offset, *filter(None, [mask]))
    channels = weight.type.static_shape[1] * groups
    taps = math.prod(weight.type.static_shape[2:])
    require(
        offset_groups > 0 and channels % offset_groups == 0, f"{channels} channels do not make {offset_groups} groups"
    )
    for value, entries, what in ((offset, x.rank - 2, "offsets"), (mask, 1, "mask")):
        if value is not None:
            wanted = (x.shape[0], offset_groups * taps * entries, *result.shape[2:])
            fits = value.rank == x.rank and not any(map(dims.surely_different, value.shape, wanted))
            require(fits, f"the {what} must have the shape {format_shape(wanted)}, not {format_shape(value.shape)}")
    return TensorType(x.dtype, result.shape)


@deform_conv.expansion
def _(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes,
    groups: int,
    offset_groups: int,
) -> Value:
    """Sample the displaced patches, and multiply them by the weights."""
    batch, _, *sizes = x.shape
    kernel = weight.type.static_shape[2:]
    channels = weight.shape[1] * groups
    taps = math.prod(kernel)
    images = batch * offset_groups
    counts = window_counts(sizes, kernel, strides, dilations, pads)
    points = taps * dims.product(counts)
    offset = reshape_to(b, precise(b, offset), [images * taps, len(sizes), dims.product(counts)])
    coordinates = []
    for axis, count in enumerate(counts):
        regular = window_positions(b, count, kernel[axis], strides[axis], dilations[axis], pads[axis])
        regular = b.transpose(b.cast(regular, dtype=offset.dtype), perm=(1, 0))
        regular = b.gather(regular, np.tile(np.indices(kernel)[axis].ravel(), offset_groups), axis=0)
        regular = b.unsqueeze(b.tile(regular, [batch, 1]), axes=[1, 3])
        around = [images * taps, dims.product(counts[:axis]), count, dims.product(counts[axis + 1 :])]
        displaced = b.add(reshape_to(b, b.gather(offset, axis, axis=1), around), regular)
        coordinates.append(reshape_to(b, displaced, [images, points]))
    patches = sample(b, reshape_to(b, x, [images, channels // offset_groups, *sizes]), coordinates, "linear", "zeros")
    if mask is not None:
        patches = b.mul(patches, reshape_to(b, mask, [images, 1, points]))
    return steps.contract_patches(b, reshape_to(b, patches, [batch, channels * taps, *counts]), weight, bias, groups)
