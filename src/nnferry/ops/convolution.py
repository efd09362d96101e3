"""Convolutions over [batch, channels, *spatial], with one to three spatial axes."""

from __future__ import annotations

from typing import Any

from nnferry.ir import Dim, TensorType, Value, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.windows import Pads, check_window, window_counts, window_span


def _check(x: Value, weight: Value, bias: Value | None, groups: int) -> tuple[int, ...]:
    check_operands(FLOATS, x, weight, *filter(None, [bias]))
    require(
        x.rank >= 3 and weight.rank == x.rank and weight.type.is_static,
        f"cannot apply weights {weight.type} to {x.type}",
    )
    shape = weight.type.static_shape
    require(
        groups > 0 and min(shape) > 0 and shape[0] % groups == 0, f"weights {weight.type} do not make {groups} groups"
    )
    return shape


def _result(x: Value, bias: Value | None, channels: int, spatial: list[Dim]) -> TensorType:
    require(bias is None or bias.shape == (channels,), f"the bias is {bias and bias.type}, for {channels} channels")
    return TensorType(x.dtype, (x.shape[0], channels, *spatial))


@op("conv")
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


@op("conv_transpose")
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
    return TensorType(x.dtype, result.shape)
