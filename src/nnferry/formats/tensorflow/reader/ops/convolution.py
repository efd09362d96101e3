"""Convolutions and patches. The IR is channels-first, so each is wrapped in transposes that a later pass cancels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Ints, Strings
from nnferry.formats.tensorflow.reader.operands import channel_axis
from nnferry.formats.tensorflow.reader.ops.activations import after_fusion
from nnferry.formats.tensorflow.reader.ops.slicing import mirror_pad
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.patches import extract_patches
from nnferry.frontend.composites.tensorflow.indexing import entries, resize_images
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import INT64, Builder, Value, dims, require
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import pad_or_crop
from nnferry.ops.windows import SAME_UPPER, Pads, explicit_pads, window_counts, window_span
from nnferry.support.record import Record


class Layout(Record):
    """Picks the spatial entries out of attributes that have one for every axis."""

    rank: int
    channels: int

    @classmethod
    def of(cls, x: Value, data_format: str | None, rank: int) -> Layout:
        check_rank(x, rank)
        return cls(rank, rank - 1 if data_format is None else channel_axis(data_format, rank))

    def spatial(self, values: Ints, what: str, others: int = 1) -> Ints:
        require(len(values) == self.rank, f"{what} must have {self.rank} entries, not {list(values)}")
        if (values[0], values[self.channels]) != (others, others):
            raise UnsupportedError(f"{what} {list(values)} that span the batch or the channels")
        return tuple(value for axis, value in enumerate(values) if axis not in (0, self.channels))

    def dilations(self, values: Ints) -> Ints:
        return self.spatial(values or (1,) * self.rank, "dilations")

    def pads(self, padding: str, explicit: Ints = ()) -> Pads:
        check_choice("padding", padding, ("SAME", "VALID", "EXPLICIT"))
        if padding == "EXPLICIT":
            return self.spatial(explicit[::2], "paddings", 0) + self.spatial(explicit[1::2], "paddings", 0)
        return SAME_UPPER if padding == "SAME" else (0,) * 2 * (self.rank - 2)

    def enter(self, b: Builder, x: Value) -> Value:
        return move_axis(b, x, self.channels, 1)

    def leave(self, b: Builder, x: Value) -> Value:
        return move_axis(b, x, 1, self.channels)


def _filter(b: Builder, weight: Value, rank: int, depthwise: bool) -> Value:
    """From [*kernel, in, out], or [*kernel, in, multiplier], to [out, in / groups, *kernel]."""
    check_rank(weight, rank, "the filter")
    if not weight.type.is_static:
        raise UnsupportedError("a filter of dynamic shape")
    require(weight.size != 0, f"the filter {weight.type} is empty")
    if depthwise:
        *kernel, inputs, multiplier = weight.shape
        weight = b.reshape(weight, [*kernel, 1, inputs * multiplier])
    return b.transpose(weight, perm=[rank - 1, rank - 2, *range(rank - 2)])


def _convolution(rank: int, depthwise: bool = False) -> Callable[..., Value]:
    def read(
        b: Builder,
        x: Value,
        weight: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str | None = None,
        dilations: Ints = (),
    ) -> Value:
        layout = Layout.of(x, data_format, rank)
        x = layout.enter(b, x)
        kernels = _filter(b, weight, rank, depthwise)
        if depthwise:
            groups = weight.type.static_shape[-2]
        elif isinstance(x.shape[1], int):
            groups = max(x.shape[1] // kernels.type.static_shape[1], 1)
        else:
            groups = 1
        y = b.conv(
            x,
            kernels,
            strides=layout.spatial(strides, "strides"),
            dilations=layout.dilations(dilations),
            pads=layout.pads(padding, explicit_paddings),
            groups=groups,
        )
        return layout.leave(b, y)

    return read


conv_2d = reads("Conv2D", ignores="use_cudnn_on_gpu")(_convolution(4))
depthwise_conv_2d = reads("DepthwiseConv2dNative")(_convolution(4, depthwise=True))
reads("Conv3D")(_convolution(5))


@reads("FusedPadConv2D")
def padded_conv(
    b: Builder, x: Value, paddings: Value, weight: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    return conv_2d(b, mirror_pad(b, x, paddings, mode=mode), weight, strides=strides, padding=padding)


@reads("FusedResizeAndPadConv2D")
def resized_conv(
    b: Builder,
    x: Value,
    size: Value,
    paddings: Value,
    weight: Value,
    *,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Value:
    x = resize_images(b, x, size, "linear", align_corners=resize_align_corners, half_pixel_centers=False)
    return padded_conv(b, x, paddings, weight, mode=mode, strides=strides, padding=padding)


def _transposed_convolution(rank: int, depthwise: bool = False) -> Callable[..., Value]:
    """The gradient of a convolution, whose attributes these are, with respect to an input of shape `sizes`."""

    def read(
        b: Builder,
        sizes: Value,
        weight: Value,
        x: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str | None = None,
        dilations: Ints = (),
    ) -> Value:
        layout = Layout.of(x, data_format, rank)
        x = layout.enter(b, x)
        kernels = _filter(b, weight, rank, depthwise)
        wanted = entries(b, sizes, "the result's shape")
        channels = weight.shape[-2]
        if len(wanted) == rank:
            channels = wanted.pop(layout.channels)
            wanted = wanted[1:]
        require(len(wanted) == rank - 2, f"the result's shape cannot be {sizes.type}")
        groups = max(channels // kernels.type.static_shape[1], 1) if isinstance(channels, int) else 1
        steps = layout.spatial(strides, "strides")
        gaps = layout.dilations(dilations)
        pads = layout.pads(padding, explicit_paddings)
        starts: list[Value] = []
        ends: list[Value] = []
        for axis, size in enumerate(wanted):
            full = (x.shape[2 + axis] - 1) * steps[axis] + window_span(kernels.type.static_shape[2 + axis], gaps[axis])
            excess = b.sub(b.value(full), b.cast(b.value(size), dtype=INT64))
            starts.append(b.floor_div(b.maximum(excess, 0), 2) if isinstance(pads, str) else b.value(pads[axis]))
            ends.append(b.sub(excess, starts[-1]))
        convolve = functools.partial(b.conv_transpose, x, kernels, strides=steps, dilations=gaps, groups=groups)
        if (cuts := b.value([*starts, *ends])).is_constant:
            return layout.leave(b, convolve(pads=cuts.elements()))
        whole = convolve(pads=[0] * 2 * len(wanted))
        return layout.leave(b, pad_or_crop(b, whole, b.neg(b.value([0, 0, *starts, 0, 0, *ends]))))

    return read


reads("Conv2DBackpropInput", ignores="use_cudnn_on_gpu")(_transposed_convolution(4))
reads("DepthwiseConv2dNativeBackpropInput")(_transposed_convolution(4, depthwise=True))
reads("Conv3DBackpropInputV2")(_transposed_convolution(5))


@reads("ExtractImagePatches")
def image_patches(b: Builder, x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Value:
    layout = Layout.of(x, None, 4)
    kernel = layout.spatial(ksizes, "windows")
    steps = layout.spatial(strides, "strides")
    gaps = layout.dilations(rates)
    batch, height, width, channels = x.shape
    rows, columns = kernel
    is_tiling = kernel == steps and rows == columns > 0 and gaps == (1, 1)
    if is_tiling and height % rows == width % rows == 0:  # as vision transformers cut their images
        return layout.leave(b, b.space_to_depth(layout.enter(b, x), block=rows))
    taps = extract_patches(
        b, layout.enter(b, x), kernel=kernel, strides=steps, dilations=gaps, pads=layout.pads(padding)
    )
    counts = taps.shape[2:]
    taps = b.transpose(reshape_to(b, taps, [batch, channels, rows * columns, dims.product(counts)]), perm=(0, 3, 2, 1))
    return reshape_to(b, taps, [batch, *counts, rows * columns * channels])


@reads("Dilation2D")
def morphological_dilation(b: Builder, x: Value, weight: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    layout = Layout.of(x, None, 4)
    require(x.is_float and weight.rank == 3 and weight.type.is_static, f"cannot dilate {x.type} by {weight.type}")
    kernel = weight.type.static_shape[:2]
    steps = layout.spatial(strides, "strides")
    gaps = layout.dilations(rates)
    window = x.shape[1:3], kernel, steps, gaps, layout.pads(padding)
    counts = window_counts(*window)
    pads = explicit_pads(*window)
    x = b.pad(x, [0, *pads[:2], 0, 0, *pads[2:], 0], np.finfo(x.dtype).min)
    sums = []
    for tap in itertools.product(*map(range, kernel)):
        starts = [offset * gap for offset, gap in zip(tap, gaps, strict=True)]
        ends = [start + (count - 1) * step + 1 for start, count, step in zip(starts, counts, steps, strict=True)]
        offset = b.gather(b.gather(weight, tap[0], axis=0), tap[1], axis=0)
        sums.append(b.add(b.slice(x, starts, ends, axes=(1, 2), steps=steps), offset))
    return functools.reduce(b.maximum, sums)


def _fused_convolution(name: str, convolve: Callable[..., Value]) -> None:
    @reads(name, ignores="num_args num_host_args epsilon use_cudnn_on_gpu")
    def read(
        b: Builder,
        x: Value,
        weight: Value,
        *extras: Value,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        filter_format: str = "HWIO",
        dilations: Ints = (),
        fused_ops: Strings = (),
        leakyrelu_alpha: float = 0.2,
    ) -> Value:
        check_choice("filter_format", filter_format, ["HWIO"])
        window = {"strides": strides, "dilations": dilations, "explicit_paddings": explicit_paddings}
        y = convolve(b, x, weight, padding=padding, data_format=data_format, **window)
        return after_fusion(b, y, fused_ops, extras, leakyrelu_alpha, data_format)


_fused_convolution("_FusedConv2D", conv_2d)
_fused_convolution("_FusedDepthwiseConv2dNative", depthwise_conv_2d)
