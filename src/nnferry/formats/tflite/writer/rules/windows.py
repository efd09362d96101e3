"""Fit convolutions, pools and resizing to kernels that are channels-last, two-dimensional and padded SAME or VALID."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.formats.tflite.writer.ops.convolution import is_plain_conv_transpose, is_undilated, padding_mode
from nnferry.formats.tflite.writer.ops.resize import bilinear_options
from nnferry.formats.tflite.writer.rules.speed import DELEGATED_PARTS
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import convolution_steps, pool_steps
from nnferry.ops.convolution_steps import Conv
from nnferry.ops.movement import inverse_permutation, reshape_to
from nnferry.ops.pool_steps import Pool
from nnferry.ops.resize import same_pixels
from nnferry.ops.slicing import slice_axis
from nnferry.ops.windows import pad_spatial, pads_with_unit_axis, static
from nnferry.passes.adapters import channels_last, permuted
from nnferry.passes.movement import fits_constant_shape
from nnferry.passes.rewrite import Rules, reapply

# These come before the layout pass, which cancels the transposes that they leave.
BEFORE_LAYOUT = Rules()
AFTER_LAYOUT = Rules()

_WINDOWED: Final = ("conv", "conv_transpose", "max_pool", "average_pool")


def _has_kernel(node: Node) -> bool:
    if node.output.rank > 4:
        return False  # XNNPACK lacks CONV_3D, and runs the sum of two-dimensional ones in under half its time
    if node.op == "conv_transpose":
        return is_plain_conv_transpose(node)
    return node.op == "conv" or (is_undilated(node) and node.output.is_float)


@BEFORE_LAYOUT.on(*_WINDOWED)
def fit_window(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    if CHANNELS_LAST in node.attrs:
        return None
    if not _has_kernel(node):
        return expand(b, node)
    if padding_mode(node):
        return channels_last(b, node)
    if node.op in ("conv", "conv_transpose"):
        return convolution_steps.without_pads(b, Conv.of(node))
    x = node.input(0)
    pool = Pool.of(node)
    unpadded = _max_without_pads(b, x, pool) if pool.is_max else None
    return unpadded or pool_steps.without_pads(b, x, pool)


def _max_without_pads(b: Builder, x: Value, pool: Pool) -> Value | None:
    """XNNPACK pads with zeros only. They do after a ReLU, and copies of the edge change no maximum either."""
    pads = pool.reach(x.shape[2:])
    if not all(dims.surely_le(amount + 1, size) for amount, size in zip(pads, pool.kernel * 2, strict=True)):
        return None  # a window may see nothing but padding
    if _is_never_negative(x):
        x = pad_spatial(b, x, pads)
    elif all(isinstance(size, int) for size in x.shape[2:]):
        for axis, (before, after) in enumerate(zip(static(pads), static(pads)[x.rank - 2 :], strict=False), 2):
            first = slice_axis(b, x, axis, 0, 1)
            last = slice_axis(b, x, axis, -1)
            x = b.concat(*[first] * before, x, *[last] * after, axis=axis)
    else:
        return None
    return pool.apply(b, x, pads=(0,) * len(pads), ceil_mode=False)


def _is_never_negative(x: Value) -> bool:
    while (producer := x.made_by("transpose", "max_pool")) is not None:
        x = producer.input(0)
    if (rounding := x.made_by("fake_quantize")) is not None:
        return bool(rounding.attrs["qparams"].zero_point == np.iinfo(rounding.attrs["qparams"].zero_point.dtype).min)
    clip = x.made_by("clip")
    return x.made_by("relu") is not None or (clip is not None and min(clip.attrs["low"], clip.attrs["high"]) >= 0)


@AFTER_LAYOUT.on(*_WINDOWED)
def lift_window_to_2d(b: Builder, node: Node) -> Value | None:
    if node.output.rank != 3 or CHANNELS_LAST not in node.attrs:
        return None
    x, *weights = node.operands
    changes: dict[str, object] = {"pads": pads_with_unit_axis(node.attrs["pads"], 0)}
    changes |= {name: (1, *node.attrs[name]) for name in ("kernel", "strides", "dilations") if name in node.attrs}
    if weights:
        weights[0] = b.unsqueeze(weights[0], axes=[2])
    return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[1]), *weights, **changes)[0], axes=[1])


@BEFORE_LAYOUT.on("depth_to_space", "space_to_depth")
def fit_block_swap(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    block = node.attrs["block"]
    if CHANNELS_LAST in node.attrs or not x.is_float or block == 1:
        return None
    if not node.attrs["depth_first"]:
        return channels_last(b, node)
    move = x.only_made_by("transpose")
    conv = move.input(0).only_made_by("conv") if move and move.attrs["perm"] == (0, 3, 1, 2) else None
    if node.op == "space_to_depth" or conv is None or conv.attrs["groups"] != 1 or CHANNELS_LAST not in conv.attrs:
        return None
    # A pixel shuffle: the convolution before it can give its channels in the kernel's order.
    data, *filters = conv.operands
    depth = filters[0].type.static_shape[0] // block**2
    order = [channel * block**2 + cell for cell in range(block**2) for channel in range(depth)]
    (shuffled,) = reapply(b, conv, data, *(b.gather(value, order, axis=0) for value in filters))
    return b.depth_to_space(b.transpose(shuffled, perm=(0, 3, 1, 2)), block=block)


@BEFORE_LAYOUT.on("resize")
def convert_nearest_resize_to_concat(b: Builder, node: Node) -> Value | None:
    """XNNPACK has no nearest resize, but repeating each pixel and then each row is two concatenations."""
    x = node.input(0)
    axes = sorted(node.attrs["axes"])
    if x.rank != 4 or len(axes) != 2 or not x.is_float or not fits_constant_shape(x.shape):
        return None
    down, across = (dims.exact_quotient(node.output.shape[axis], x.shape[axis]) for axis in axes)
    if not (isinstance(down, int) and isinstance(across, int) and min(down, across) > 0):
        return None
    if max(down, across) > DELEGATED_PARTS or not same_pixels(node, coordinates="asymmetric", rounding="floor"):
        return None
    first, last = (axis for axis in range(4) if axis not in axes)
    perm = [first, *axes, last]
    batch, height, width, channels = (x.shape[axis] for axis in perm)
    pixels = reshape_to(b, b.transpose(x, perm=perm), [1, batch * height * width, channels])
    rows = reshape_to(b, b.concat(*[pixels] * across, axis=2), [1, batch * height, width * across * channels])
    image = reshape_to(b, b.concat(*[rows] * down, axis=2), [batch, height * down, width * across, channels])
    return b.transpose(image, perm=inverse_permutation(perm))


@BEFORE_LAYOUT.on("resize")
def move_resize_to_middle_axes(b: Builder, node: Node) -> Value | list[Value] | None:
    x, sizes = node.operands[:2]
    others = node.inputs[2:]
    axes = node.attrs["axes"]
    if len(axes) > 2:
        return None
    if not bilinear_options(node) or axes == (1, 2):
        return None
    if len(axes) == 1:
        partner = 2 if axes[0] == 3 else axes[0] + 1
        if node.attrs["coordinates"] == "pytorch_half_pixel" and not dims.surely_le(2, x.shape[partner]):
            return None
        return reapply(b, node, x, b.value([sizes, x.shape[partner]]), *others, axes=(*axes, partner))
    batch, channels = (axis for axis in range(4) if axis not in axes)
    if axes[0] > axes[1]:
        return reapply(b, node, x, b.gather(sizes, [1, 0], axis=0), *others, axes=axes[::-1])
    return permuted(b, node, [batch, *axes, channels])
