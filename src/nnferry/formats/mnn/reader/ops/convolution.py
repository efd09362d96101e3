"""Convolutions, forward and transposed."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import numbers
from nnferry.formats.mnn.reader.operands import Ints, as_image, static_size, with_own_rank
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.tensors import Filter, shaped
from nnferry.frontend.operands import are_static
from nnferry.ir import Array, Builder, Dim, Value, require
from nnferry.ops.movement import size_entries
from nnferry.ops.pool_steps import lowest
from nnferry.ops.windows import SAME_UPPER, Pads, check_window, explicit_pads, pad_spatial, tap_slices, window_span
from nnferry.wire.flat_reader import Table


class Window:
    """What a Convolution2DCommon says, height first."""

    def __init__(self, common: Table, *, is_depthwise: bool, channels: Dim) -> None:
        self.kernel = common.kernelY, common.kernelX
        self.strides = common.strideY, common.strideX
        self.dilations = common.dilateY, common.dilateX
        self.outputs: int = common.outputCount
        self.groups: int = common.group
        if is_depthwise:
            self.groups = self.outputs or static_size(channels, "number of channels")
        self.mode = common.padMode
        self.pads = numbers(common.pads) or (common.padY, common.padX) * 2
        require(self.mode in ("CAFFE", "VALID", "SAME"), f"the padding {self.mode} does not exist")
        require(len(self.pads) == 4, f"it has {len(self.pads)} amounts of padding")
        require(
            min(*self.kernel, *self.strides, *self.dilations, self.groups) > 0, "a size of its window is not positive"
        )

    def weight_shape(self, count: int, *, is_transposed: bool = False) -> tuple[int, ...]:
        require(self.outputs > 0 and self.outputs % self.groups == 0, f"it cannot have {self.outputs} outputs")
        depth = count // (self.outputs * math.prod(self.kernel))
        if is_transposed:
            return depth * self.groups, self.outputs // self.groups, *self.kernel
        return self.outputs, depth, *self.kernel

    @property
    def padding(self) -> Pads:
        if self.mode == "SAME":
            return SAME_UPPER
        return (0, 0, 0, 0) if self.mode == "VALID" else self.pads

    def convolve(self, b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
        pads = self.padding
        if not isinstance(pads, str) and min(pads) < 0:
            x = pad_spatial(b, x, [min(amount, 0) for amount in pads])
            pads = tuple(max(amount, 0) for amount in pads)
        return b.conv(x, weight, bias, strides=self.strides, dilations=self.dilations, pads=pads, groups=self.groups)

    def convolve_transposed(
        self, b: Builder, x: Value, weight: Value, bias: Value | None, cuts: Sequence[Dim]
    ) -> Value:
        """`cuts` are taken off the full result. Dynamic ones need an op of their own."""
        convolve = functools.partial(
            b.conv_transpose, strides=self.strides, dilations=self.dilations, groups=self.groups
        )
        if are_static(cuts):
            return convolve(x, weight, bias, pads=cuts)
        result = pad_spatial(b, convolve(x, weight, pads=(0, 0, 0, 0)), [-cut for cut in cuts])
        return result if bias is None else b.add(result, b.unsqueeze(bias, axes=[1, 2]))


def activated(b: Builder, x: Value, common: Table) -> Value:
    if common.relu6:
        return b.clip(x, low=0.0, high=6.0)
    return b.relu(x) if common.relu else x


def _bias(stored: Array | None, count: int) -> Value | None:
    return None if stored is None or not stored.size else shaped(stored[:count], [count], "its bias")


@reads(
    "Convolution",
    "ConvolutionDepthwise",
    table="Convolution2D",
    ignores="symmetricQuan sparseParameter",
    on_images=True,
)
def convolution(
    b: Builder,
    x: Value,
    kernel: Value | None,
    offsets: Value | None,
    *,
    common: Table,
    weight: Array | None,
    bias: Array | None,
    quan_parameter: Table | None,
    external: Ints,
    ctx: NodeContext,
) -> Value:
    image = as_image(b, x)
    window = Window(common, is_depthwise=ctx.node.kind.endswith("Depthwise"), channels=image.shape[1])
    if kernel is None:
        stored = Filter(ctx.model, weight, bias, quan_parameter, external)
        kernel = stored.value(b, window.weight_shape(stored.size))
        offsets = _bias(stored.bias, window.outputs)
    elif window.outputs:
        kernel = b.reshape(kernel, [window.outputs, -1, *window.kernel])
    result = window.convolve(b, image, as_image(b, kernel), offsets and b.flatten(offsets))
    return with_own_rank(b, activated(b, result, common), x.rank)


@reads(
    "Deconvolution",
    "DeconvolutionDepthwise",
    table="Convolution2D",
    ignores="symmetricQuan sparseParameter",
    on_images=True,
)
def deconvolution(
    b: Builder,
    x: Value,
    *operands: Value,
    common: Table,
    weight: Array | None,
    bias: Array | None,
    quan_parameter: Table | None,
    external: Ints,
    ctx: NodeContext,
) -> Value:
    """The operands are the weights and the bias unless they are stored, then the result's shape if it is given."""
    image = as_image(b, x)
    given = list(operands)
    window = Window(common, is_depthwise=ctx.node.kind.endswith("Depthwise"), channels=image.shape[1])
    wanted = size_entries(b.flatten(given.pop()), "the shape", 4)[1:3] if common.hasOutputShape and given else None
    require(len(given) <= 2, f"it has {len(operands) + 1} inputs")
    if given:
        kernel = b.reshape(given[0], [image.shape[1], -1, *window.kernel])
        offsets = b.flatten(given[1]) if given[1:] else None
    else:
        stored = Filter(ctx.model, weight, bias, quan_parameter, external)
        kernel = stored.value(b, window.weight_shape(stored.size, is_transposed=True))
        offsets = _bias(stored.bias, window.outputs)
    pads = _cut_from_full(window, image.shape[2:], wanted, numbers(common.outPads) or (0, 0))
    result = window.convolve_transposed(b, image, kernel, offsets, pads)
    return with_own_rank(b, activated(b, result, common), x.rank)


def _cut_from_full(window: Window, sizes: Sequence[Dim], wanted: Sequence[Dim | None] | None, extra: Ints) -> list[Dim]:
    require(len(extra) >= 2, "its output padding is incomplete")
    starts = []
    ends = []
    for axis, (size, kernel, stride) in enumerate(zip(sizes, window.kernel, window.strides, strict=True)):
        full = (size - 1) * stride + window_span(kernel, window.dilations[axis])
        before: Dim = window.pads[axis]
        length = size * stride if window.mode == "SAME" else full - before - window.pads[axis + 2] + extra[axis]
        if wanted is not None:
            if (given := wanted[axis]) is None:
                raise UnsupportedError("a result whose size is computed from data")
            length = length if isinstance(given, int) and given <= 0 else given
        if window.mode == "SAME":  # the runtime leaves the dilation out of this, and rounds towards zero
            excess = (size - 1) * stride + kernel - length
            before = int(excess / 2) if isinstance(excess, int) else excess // 2
        starts.append(before)
        ends.append(full - before - length)
    return starts + ends


@reads("Convolution3D", "ConvTranspose3D", table="Convolution3D", on_images=True)
def convolution_3d(
    b: Builder, x: Value, *, common: Table, weight: Array | None, bias: Array | None, external: Ints, ctx: NodeContext
) -> Value:
    kernel, strides, dilations = (numbers(part) for part in (common.kernels, common.strides, common.dilates))
    pads = numbers(common.pads) or (0,) * 6
    outputs = common.outputCount
    groups = common.group
    pads = pads * 2 if len(pads) == 3 else pads
    check_window(3, kernel, strides, dilations, pads)
    require(x.rank == 5 and min(outputs, groups) > 0, f"it cannot make {outputs} channels of {x.type}")
    stored = Filter(ctx.model, weight, bias, None, external)
    depth = stored.size // (outputs * math.prod(kernel))
    offsets = _bias(stored.bias, outputs)
    attrs = {"strides": strides, "dilations": dilations, "groups": groups}
    if common.padMode == "SAME" and (any(pads) or ctx.node.kind == "ConvTranspose3D"):
        raise UnsupportedError("SAME padding beside explicit amounts, or transposed")
    if ctx.node.kind == "Convolution3D":
        padding = SAME_UPPER if common.padMode == "SAME" else pads
        weights = stored.value(b, (outputs, depth, *kernel))
        return activated(b, b.conv(x, weights, offsets, pads=padding, **attrs), common)
    extra = numbers(common.outPads) or (0, 0, 0)
    require(len(extra) == 3, "its output padding is incomplete")
    cuts = [*pads[:3], *(amount - more for amount, more in zip(pads[3:], extra, strict=True))]
    weights = stored.value(b, (depth * groups, outputs // groups, *kernel))
    return activated(b, b.conv_transpose(x, weights, offsets, pads=cuts, **attrs), common)


@reads("Dilation2D", table="Convolution2D", on_images=True)
def dilation(b: Builder, x: Value, *, common: Table, weight: Array) -> Value:
    """The greatest sum of a pixel and its weight in each window."""
    require(x.rank == 4 and x.is_float, f"{x.type} is not an image")
    window = Window(common, is_depthwise=True, channels=x.shape[1])
    heights = shaped(weight, [window.groups, *window.kernel], "its weights").array()
    amounts = explicit_pads(x.shape[2:], window.kernel, window.strides, window.dilations, window.padding)
    padded = pad_spatial(b, x, amounts, lowest(x.dtype))
    result = None
    along_y, along_x = zip(window.kernel, window.strides, window.dilations, strict=True)
    for row, rows in enumerate(tap_slices(b, padded, 2, *along_y)):
        for column, pixels in enumerate(tap_slices(b, rows, 3, *along_x)):
            raised = b.add(pixels, heights[:, row, column].reshape(-1, 1, 1))
            result = raised if result is None else b.maximum(result, raised)
    assert result is not None
    return result
