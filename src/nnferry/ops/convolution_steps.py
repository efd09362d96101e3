"""Exact steps from any convolution or transposed convolution towards the plainest one.

Each gives None where it does not apply, so a target chains them in its own order:

    conv = Conv.of(node)
    return as_2d(b, conv) or without_groups(b, conv)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.ir import Builder, Dim, Node, OpName, Value, dims
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.ops.slicing import flip
from nnferry.ops.windows import (
    Pads,
    Sizes,
    effective_dilations,
    explicit_pads,
    is_padded,
    pad_axis,
    pad_spatial,
    pads_of_axes,
    pads_with_unit_axis,
    static,
    stuff_zeros,
    tap_slices,
    window_span,
)
from nnferry.support.record import Record

_MAX_PHASES = 1 << 16  # each has its own copy of the weights


class Conv(Record):
    """The operands and attributes of a channels-first `conv` or `conv_transpose` with no fused activation."""

    op: OpName
    x: Value
    weight: Value
    bias: Value | None
    strides: Sizes
    dilations: Sizes
    pads: Pads
    groups: int

    @staticmethod
    def of(node: Node) -> Conv:
        x, weight = node.operands[:2]
        bias = node.optional_input(2)
        return Conv(node.op, x, weight, bias, **node.attrs)

    @property
    def kernel(self) -> Sizes:
        return self.weight.type.static_shape[2:]

    @property
    def is_transposed(self) -> bool:
        return self.op == "conv_transpose"

    def apply(self, b: Builder, **changes: Any) -> Value:
        new = self._replace(**changes)
        attrs = {"strides": new.strides, "dilations": new.dilations, "pads": new.pads, "groups": new.groups}
        return b.apply(new.op, new.x, new.weight, new.bias, **attrs)[0]


def _add_bias(b: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else b.add(y, along_axis(b, bias, 1, y.rank))


def as_2d(b: Builder, conv: Conv) -> Value | None:
    """One spatial axis gains a height of 1. Three or more lose the first."""
    if conv.x.rank == 4:
        return None
    if conv.x.rank > 4:
        return _by_depth_taps(b, conv)
    y = conv.apply(
        b,
        x=b.unsqueeze(conv.x, axes=[2]),
        weight=b.unsqueeze(conv.weight, axes=[2]),
        strides=(1, *conv.strides),
        dilations=(1, *conv.dilations),
        pads=pads_with_unit_axis(conv.pads, 0),
    )
    return b.squeeze(y, axes=[2])


def _by_depth_taps(b: Builder, conv: Conv) -> Value:
    """The sum of one convolution for each depth of the kernel, with the data's depth in the batch."""
    batch, channels, depth, *plane = conv.x.shape
    taps, *kernel = conv.kernel
    stride = conv.strides[0]
    dilation = conv.dilations[0]
    before, after = explicit_pads([depth], [taps], [stride], [dilation], pads_of_axes(conv.pads, 0, 1))
    layers = b.transpose(reshape_to(b, conv.x, [batch, channels, depth, dims.product(plane)]), perm=(0, 2, 1, 3))
    if conv.is_transposed:
        sources = [layers] * taps
    else:
        sources = tap_slices(b, pad_axis(b, layers, 1, before, after), 1, taps, stride, dilation)
    weights = reshape_to(b, conv.weight, [*conv.weight.shape[:2], taps, math.prod(kernel)])
    inner = conv._replace(
        bias=None, strides=conv.strides[1:], dilations=conv.dilations[1:], pads=pads_of_axes(conv.pads, 1)
    )
    count = sources[0].shape[1]
    parts = []
    for tap, (source, weight) in enumerate(zip(sources, tap_slices(b, weights, 2, taps), strict=True)):
        y = inner.apply(
            b,
            x=reshape_to(b, source, [batch * count, channels, *plane]),
            weight=reshape_to(b, weight, [*conv.weight.shape[:2], *kernel]),
        )
        part = reshape_to(b, y, [batch, count, y.shape[1], dims.product(y.shape[2:])])
        if conv.is_transposed:
            ends = tap * dilation, (taps - 1 - tap) * dilation - (stride - 1)
            part = pad_axis(b, stuff_zeros(b, part, 1, stride), 1, *ends)
        parts.append(part)
    total = functools.reduce(b.add, parts)
    if conv.is_transposed:
        total = _trim(b, total, [before, 0, 0, after, 0, 0])
    total = _add_bias(b, b.transpose(total, perm=(0, 2, 1, 3)), conv.bias)
    return reshape_to(b, total, [*total.shape[:3], *y.shape[2:]])


def _trim(b: Builder, y: Value, cuts: Sequence[Dim]) -> Value:
    """Extend before cutting: a cut at one end may reach into what the other end adds."""
    y = pad_spatial(b, y, [max(-cut, 0) for cut in static(cuts)])
    return pad_spatial(b, y, [min(-cut, 0) for cut in static(cuts)])


def without_pads(b: Builder, conv: Conv) -> Value | None:
    """Pad first or, after a transposed convolution, cut and extend."""
    if not is_padded(conv.pads):
        return None
    pads = explicit_pads(conv.x.shape[2:], conv.kernel, conv.strides, conv.dilations, conv.pads)
    none = (0,) * len(pads)
    if not conv.is_transposed:
        return conv.apply(b, x=pad_spatial(b, conv.x, pads), pads=none)
    if min(static(pads)) >= 0:
        return _trim(b, conv.apply(b, pads=none), pads)
    return _add_bias(b, _trim(b, conv.apply(b, bias=None, pads=none), pads), conv.bias)


def without_groups(b: Builder, conv: Conv) -> Value | None:
    """One convolution for each group."""
    if conv.groups == 1:
        return None

    def split(value: Value, axis: int, total: int) -> list[Value]:
        return b.emit("split", value, axis=axis, sizes=[total // conv.groups] * conv.groups)

    first, second = conv.weight.type.static_shape[:2]
    inputs, outputs = (first, second * conv.groups) if conv.is_transposed else (second * conv.groups, first)
    biases = [None] * conv.groups if conv.bias is None else split(conv.bias, 0, outputs)
    parts = zip(split(conv.x, 1, inputs), split(conv.weight, 0, first), biases, strict=True)
    return b.concat(*(conv.apply(b, x=x, weight=weight, bias=bias, groups=1) for x, weight, bias in parts), axis=1)


def without_idle_dilations(b: Builder, conv: Conv) -> Value | None:
    """A dilation means nothing on an axis where the kernel has one tap."""
    dilations = effective_dilations(conv.kernel, conv.dilations)
    return None if dilations == conv.dilations else conv.apply(b, dilations=dilations)


def without_dilations(b: Builder, conv: Conv) -> Value | None:
    """Fill the kernel's gaps with zeros."""
    if max(conv.dilations) == 1:
        return None
    weight = conv.weight
    for axis, dilation in enumerate(effective_dilations(conv.kernel, conv.dilations), 2):
        weight = pad_axis(b, stuff_zeros(b, weight, axis, dilation), axis, 0, 1 - dilation)
    return conv.apply(b, weight=weight, dilations=(1,) * len(conv.kernel))


def transposed_as_conv(b: Builder, conv: Conv) -> Value:
    """Any transposed convolution as an ordinary one."""
    assert not isinstance(conv.pads, str)
    if conv.groups == 1 and conv.dilations == (1, 1) and 1 < conv.strides[0] * conv.strides[-1] <= _MAX_PHASES:
        return without_pads(b, conv) or _by_phases(b, conv)
    return _by_stuffing(b, conv)


def _by_phases(b: Builder, conv: Conv) -> Value:
    """One set of channels for each of the result's places within a stride, then interleaved. No work goes to zeros."""
    inputs, outputs = conv.weight.shape[:2]
    down, across = conv.strides
    rows, columns = (dims.ceil_div(size, stride) for size, stride in zip(conv.kernel, conv.strides, strict=True))
    spare = [rows * down - conv.kernel[0], columns * across - conv.kernel[1]]
    order = np.arange(rows * down * columns * across).reshape(rows, down, columns, across)[::-1, :, ::-1]
    weight = reshape_to(b, pad_spatial(b, conv.weight, [0, 0, *spare]), [inputs, outputs, order.size])
    weight = b.gather(weight, order.transpose(1, 3, 0, 2).reshape(down * across, rows * columns), axis=2)
    phases = conv.apply(
        b,
        op="conv",
        weight=reshape_to(b, b.transpose(weight, perm=(2, 1, 0, 3)), [down * across * outputs, inputs, rows, columns]),
        bias=conv.bias and b.tile(conv.bias, [down * across]),
        strides=(1, 1),
        pads=(rows - 1, columns - 1) * 2,
    )
    if down == across:
        return _trim(b, b.depth_to_space(phases, block=down), [0, 0, *spare])
    batch, _, height, width = phases.shape
    y = reshape_to(b, b.transpose(phases, perm=(0, 2, 3, 1)), [batch * height, width, down, across * outputs])
    y = reshape_to(b, b.transpose(y, perm=(0, 2, 1, 3)), [batch, height * down, width * across, outputs])
    return _trim(b, b.transpose(y, perm=(0, 3, 1, 2)), [0, 0, *spare])


def _by_stuffing(b: Builder, conv: Conv) -> Value:
    """A flipped kernel over a zero-stuffed input."""
    inputs, outputs = conv.weight.type.static_shape[:2]
    count = len(conv.kernel)
    groups = conv.groups
    weight = reshape_to(b, conv.weight, [groups, inputs // groups, outputs, math.prod(conv.kernel)])
    weight = b.transpose(flip(b, weight, [3]), perm=(0, 2, 1, 3))
    weight = reshape_to(b, weight, [groups * outputs, inputs // groups, *conv.kernel])
    x = conv.x
    for axis, stride in enumerate(conv.strides, 2):
        x = stuff_zeros(b, x, axis, stride)
    margins = [window_span(size, dilation) - 1 for size, dilation in zip(conv.kernel, conv.dilations, strict=True)]
    margins += [margin - (stride - 1) for margin, stride in zip(margins, conv.strides, strict=True)]
    assert not isinstance(conv.pads, str)
    pads = tuple(margin - cut for margin, cut in zip(margins, conv.pads, strict=True))
    if min(pads) < 0:
        x = _trim(b, x, [-amount for amount in pads])
        pads = (0,) * len(pads)
    return conv.apply(b, op="conv", x=x, weight=weight, strides=(1,) * count, pads=pads)


def contract_patches(b: Builder, patches: Value, weight: Value, bias: Value | None, groups: int) -> Value:
    """Apply a convolution's weights to patches [batch, channels * kernel, *spatial]."""
    batch, _, *spatial = patches.shape
    outputs, *window = weight.type.static_shape
    columns = reshape_to(b, patches, [batch, groups, math.prod(window), dims.product(spatial)])
    product = b.matmul(reshape_to(b, weight, [1, groups, outputs // groups, math.prod(window)]), columns)
    y = _add_bias(b, reshape_to(b, product, [batch, outputs, dims.product(spatial)]), bias)
    return reshape_to(b, y, [batch, outputs, *spatial])
