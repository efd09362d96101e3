"""Fit convolutions, pools and resizing to kernels that are channels-last, two-dimensional and padded SAME or VALID."""

from __future__ import annotations

import math

from nnferry.formats.tflite.kernels.windows import (
    bilinear_options,
    is_plain_conv_transpose,
    is_undilated,
    kernel_sizes,
    padding_mode,
    spatial_sizes,
    window_pads,
)
from nnferry.ir import FLOAT32, Builder, Dim, Node, Value, dims
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import pad_or_crop, slice_axis
from nnferry.ops.windows import window_span
from nnferry.passes.adapters import channels_last, computed_as, permuted
from nnferry.passes.legalise import expand
from nnferry.passes.rewrite import Rules, reapply

# These come before the layout pass, which cancels the transposes that they leave.
BEFORE_LAYOUT = Rules()
AFTER_LAYOUT = Rules()

_WINDOWED = ("conv", "conv_transpose", "max_pool", "average_pool")
_LARGEST_BLOCK = 4  # upsampling by more would join too many copies


def _has_kernel(node: Node) -> bool:
    rank = node.output.rank
    if node.op == "conv":
        return rank <= 4 or (rank == 5 and node.attrs["groups"] == 1)
    if node.op == "conv_transpose":
        return rank <= 4 and is_plain_conv_transpose(node)
    return rank <= 4 and is_undilated(node) and node.output.is_float


@BEFORE_LAYOUT.on("max_pool")
def small_integers_as_floats(b: Builder, node: Node) -> list[Value] | None:
    dtype = node.output.dtype
    return computed_as(b, node, dtype, FLOAT32) if dtype.kind in "iu" and dtype.itemsize <= 2 else None


@BEFORE_LAYOUT.on(*_WINDOWED)
def fitted_windows(b: Builder, node: Node) -> Value | list[Value] | None:
    if CHANNELS_LAST in node.attrs:
        return None
    if not _has_kernel(node):
        results = expand(b, node)
        return results if results is None or isinstance(results, Value) else list(results)
    if padding_mode(node):
        return channels_last(b, node)
    unpadded = {"conv_transpose": _cropped, "average_pool": _averaged}.get(node.op, _padded)
    return unpadded(b, node)


def _reach(node: Node) -> tuple[list[Dim], list[Dim]]:
    """How far the windows reach before and after the data."""
    sizes, counts = spatial_sizes(node, node.inputs[0]), spatial_sizes(node, node.output)
    pads, strides = window_pads(node), node.attrs["strides"]
    starts, ends = pads[: len(sizes)], pads[len(sizes) :]
    if node.attrs.get("ceil_mode"):
        for axis, span in enumerate(map(window_span, kernel_sizes(node), node.attrs["dilations"])):
            # Anything up to a stride further gives the same windows, so a constant often serves a dynamic size.
            exact = dims.maximum((counts[axis] - 1) * strides[axis] + span - sizes[axis] - starts[axis], 0)
            ends[axis] = exact if isinstance(exact, int) else min(ends[axis] + strides[axis] - 1, span - 1)  # type: ignore[type-var]
    return starts, ends


def _without_padding(b: Builder, node: Node, x: Value) -> Value:
    changes = {"ceil_mode": False} if "ceil_mode" in node.attrs else {}
    return reapply(b, node, x, *node.inputs[1:], pads=(0,) * (2 * x.rank - 4), **changes)[0]


def _padded(b: Builder, node: Node) -> Value:
    x, (starts, ends) = node.inputs[0], _reach(node)
    if node.op == "conv" or _is_never_negative(x):
        return _without_padding(b, node, b.pad(x, [0, 0, *starts, 0, 0, *ends]))
    amounts = [*starts, *ends]
    if not x.type.is_static or any(
        not dims.surely_le(n + 1, k) for n, k in zip(amounts, kernel_sizes(node) * 2, strict=True)
    ):
        return _without_padding(b, node, b.pad(x, [0, 0, *starts, 0, 0, *ends], -math.inf))
    # XNNPACK pads with zeros only. Copies of the edge change no maximum either.
    for axis, (before, after) in enumerate(zip(starts, ends, strict=True), 2):
        assert isinstance(before, int) and isinstance(after, int)
        x = b.concat(*[slice_axis(b, x, axis, 0, 1)] * before, x, *[slice_axis(b, x, axis, -1)] * after, axis=axis)
    return _without_padding(b, node, x)


def _is_never_negative(x: Value) -> bool:
    while (producer := x.made_by("transpose", "max_pool")) is not None and ACTIVATION not in producer.attrs:
        x = producer.inputs[0]
    node = x.producer
    return node is not None and (node.op == "relu" or ACTIVATION in node.attrs or node.attrs.get("low", -1) >= 0)


def _averaged(b: Builder, node: Node) -> Value:
    """Average over zero padding, and then correct for the positions that do not count."""
    x, (starts, ends), asked = node.inputs[0], _reach(node), window_pads(node)
    result = _without_padding(b, node, b.pad(x, [0, 0, *starts, 0, 0, *ends]))
    correction = None
    for axis, (kernel, stride) in enumerate(zip(node.attrs["kernel"], node.attrs["strides"], strict=True)):
        low, high = (-asked[axis], asked[len(starts) + axis]) if node.attrs["count_pads"] else (0, 0)
        if dims.surely_le(starts[axis], -low) and dims.surely_le(ends[axis], high):
            continue
        first = b.sub(b.mul(b.range(0, result.shape[axis + 2], 1), stride), starts[axis])
        counted = b.sub(b.minimum(b.add(first, kernel), x.shape[axis + 2] + high), b.maximum(first, low))
        factor = along_axis(b, b.div(kernel, b.cast(counted, dtype=x.dtype)), axis + 2, x.rank)
        correction = factor if correction is None else b.mul(correction, factor)
    return result if correction is None else b.mul(result, correction)


def _cropped(b: Builder, node: Node) -> Value:
    x, weight, bias = node.inputs
    pads, half = node.attrs["pads"], x.rank - 2
    late_bias = bias if min(pads) < 0 else None  # what extends the result holds the bias alone
    (full,) = reapply(b, node, x, weight, None if late_bias else bias, pads=(0,) * len(pads))
    result = pad_or_crop(b, full, [0, 0, *(-n for n in pads[:half]), 0, 0, *(-n for n in pads[half:])])
    return b.add(result, along_axis(b, late_bias, 1, x.rank)) if late_bias else result


@AFTER_LAYOUT.on(*_WINDOWED)
def as_two_dimensions(b: Builder, node: Node) -> Value | None:
    if node.output.rank != 3 or CHANNELS_LAST not in node.attrs:
        return None
    x, *weights = node.inputs
    changes = {name: (1, *node.attrs[name]) for name in ("kernel", "strides", "dilations") if name in node.attrs}
    if not isinstance(pads := node.attrs["pads"], str):
        changes["pads"] = (0, pads[0], 0, pads[1])
    weights[:1] = [b.unsqueeze(weight, axes=[2]) for weight in weights[:1]]
    return b.squeeze(reapply(b, node, b.unsqueeze(x, axes=[1]), *weights, **changes)[0], axes=[1])


@BEFORE_LAYOUT.on("depth_to_space", "space_to_depth")
def block_swaps(b: Builder, node: Node) -> Value | None:
    (x,), block = node.inputs, node.attrs["block"]
    if CHANNELS_LAST in node.attrs or not x.is_float or block == 1:
        return None
    if not node.attrs["depth_first"]:
        return channels_last(b, node)
    producer = x.only_made_by("transpose")
    conv = producer and producer.inputs[0].only_made_by("conv")
    if (
        node.op == "space_to_depth"
        or conv is None
        or conv.attrs["groups"] != 1
        or producer.attrs["perm"] != (0, 3, 1, 2)
    ):
        return None
    # A pixel shuffle: the convolution before it can give its channels in the kernel's order.
    data, *filters = conv.inputs
    depth = filters[0].shape[0] // block**2
    order = [channel * block**2 + cell for cell in range(block**2) for channel in range(depth)]
    (shuffled,) = reapply(b, conv, data, *(value and b.gather(value, order, axis=0) for value in filters))
    return b.depth_to_space(b.transpose(shuffled, perm=(0, 3, 1, 2)), block=block)


def _repetition(node: Node) -> int | None:
    """How often a nearest resize repeats each element, if that is all it does and alike on all its axes."""
    (x, _, scales, _), attrs = node.inputs, node.attrs
    is_centred = attrs["coordinates"] in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    is_floored = attrs["coordinates"] in ("asymmetric", "tf_half_pixel_for_nn") and attrs["rounding"] == "floor"
    if attrs["mode"] != "nearest" or scales or not (is_floored or (is_centred and "round" in attrs["rounding"])):
        return None
    factor, *others = (dims.exact_quotient(node.output.shape[axis], x.shape[axis]) for axis in attrs["axes"])
    return factor if isinstance(factor, int) and all(other == factor for other in others) else None


@BEFORE_LAYOUT.on("resize")
def image_resize(b: Builder, node: Node) -> Value | list[Value] | None:
    (x, sizes, *others), axes = node.inputs, node.attrs["axes"]
    if x.rank != 4 or len(axes) > 2 or not x.is_float:
        return None
    if len(axes) == 2 and 1 < (block := _repetition(node) or 0) <= _LARGEST_BLOCK:
        # XNNPACK has no nearest resize.
        perm = [axis for axis in range(4) if axis not in axes] + sorted(axes)
        copies = b.concat(*[b.transpose(x, perm=perm)] * block**2, axis=1)
        return b.transpose(b.depth_to_space(copies, block=block), perm=[perm.index(axis) for axis in range(4)])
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
