"""Convolutions, folding patches, and the window attributes that they share with pools."""

from __future__ import annotations

from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import (
    constant_ints,
    expect_rank,
    expect_rank_from,
    one_of,
    size_operands,
    static_size,
)
from nnferry.formats.onnx.reader.table import Ints, reads
from nnferry.frontend.composites.patches import fold_patches
from nnferry.ir import Builder, Value, require
from nnferry.ir.types import same_size
from nnferry.ops.slicing import slice_axis
from nnferry.ops.windows import (
    SAME_LOWER,
    SAME_UPPER,
    check_window,
    window_span,
)

_AUTO_PADS = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": SAME_UPPER, "SAME_LOWER": SAME_LOWER}


def window(kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET") -> dict[str, Any]:
    """The strides, dilations and pads attributes of the IR's window ops. `auto_pad` overrides `pads`."""
    count = len(kernel)
    same = _AUTO_PADS[one_of(auto_pad, _AUTO_PADS, "auto_pad")]
    if not pads or auto_pad == "VALID":
        pads = (0,) * 2 * count
    amounts = same or pads
    strides = strides or (1,) * count
    dilations = dilations or (1,) * count
    check_window(count, kernel, strides, dilations, amounts)
    return {"strides": strides, "dilations": dilations, "pads": amounts}


def kernel_of(x: Value, weight: Value, declared: Ints) -> Ints:
    expect_rank_from(weight, 3, "the weights")
    expect_rank(x, weight.rank)
    kernel = tuple(static_size(size, "the shape of the weights") for size in weight.shape)[2:]
    require(declared in ((), kernel), f"kernel_shape is {list(declared)}, but the weights have {list(kernel)}")
    return kernel


@reads("Conv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window(kernel_of(x, weight, kernel_shape), strides, dilations, pads, auto_pad)
    return b.conv(x, weight, bias, groups=group, **geometry)


@reads("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    kernel = kernel_of(x, weight, kernel_shape)
    count = len(kernel)
    geometry = window(kernel, strides, dilations, pads, auto_pad)
    extra = output_padding or (0,) * count
    cut = geometry.pop("pads")
    require(len(extra) == count and min(extra) >= 0, f"output_padding {list(extra)} does not fit {count} axes")
    require(len(output_shape) in (0, count, count + 2), f"output_shape {list(output_shape)} does not fit {count} axes")
    if output_shape or isinstance(cut, str):
        cut = _implied_cuts(x, kernel, geometry, extra, output_shape, cut == SAME_UPPER)
    cut = (*cut[:count], *(end - more for end, more in zip(cut[count:], extra, strict=True)))
    return b.conv_transpose(x, weight, bias, groups=group, pads=cut, **geometry)


def _implied_cuts(
    x: Value, kernel: Ints, geometry: dict[str, Any], extra: Ints, output_shape: Ints, is_upper: bool
) -> Ints:
    """What to cut from each end of the full result, to reach `output_shape` or else size * stride."""
    totals = []
    for axis, stride in enumerate(geometry["strides"]):
        size = x.shape[2 + axis]
        full = (size - 1) * stride + window_span(kernel[axis], geometry["dilations"][axis]) + extra[axis]
        total = full - (output_shape[axis - len(kernel)] if output_shape else size * stride)
        if not isinstance(total, int):
            raise UnsupportedError("with output_shape, the input's size must be known; pin it with --input")
        # A kernel shorter than its stride gets no SAME padding, so the result falls short of size * stride.
        totals.append(total if output_shape else max(total, 0))
    # A result larger than the full one grows at its end.
    starts = [max(total // 2 if is_upper else total - total // 2, 0) for total in totals]
    return (*starts, *(total - start for total, start in zip(totals, starts, strict=True)))


@reads("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window(kernel_of(x, weight, kernel_shape), strides, dilations, pads)
    return b.deform_conv(x, weight, offset, bias, mask, groups=group, offset_groups=offset_group, **geometry)


@reads("CausalConvWithState")
def causal_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    state: Value | None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    expect_rank(x, 3)
    kernel = kernel_of(x, weight, ())
    history = (kernel[0] - 1) * dilation
    if state is None or history == 0:
        padded = b.pad(x, [0, 0, history, 0, 0, 0])
    else:
        expect_rank(state, 3, "the state")
        same_size(state.shape[2], history, "the length of the state and the kernel's reach")
        padded = b.concat(state, x, axis=2)
    geometry = window(kernel, (), (dilation,), ())
    y = x if x.shape[2] == 0 else b.conv(padded, weight, bias, groups=weight.type.static_shape[0], **geometry)
    is_plain = one_of(activation, ("none", "silu", "swish"), "the activation") == "none"
    return [y if is_plain else b.silu(y), slice_axis(b, padded, 2, x.shape[2])]


@reads("Col2Im")
def col2im(
    b: Builder,
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    expect_rank(columns, 3)
    kernel = tuple(constant_ints(block_shape, "the block shape"))
    require(kernel, "the block shape is empty")
    sizes = size_operands(b, image_shape, "the image shape", len(kernel))
    if any(isinstance(size, Value) for size in sizes):
        raise UnsupportedError("the image shape must follow from the shapes of tensors, not from their data")
    return fold_patches(b, columns, sizes, kernel=kernel, **window(kernel, strides, dilations, pads))
