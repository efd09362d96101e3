"""MediaPipe's custom operators. Their options are the runtime's C structs: 32-bit integers, the padding first."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.operands import static_shape
from nnferry.formats.tflite.reader.ops.activations import activate
from nnferry.formats.tflite.reader.ops.convolution import channels_first, channels_last, pads_of, transposed_conv
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import max_pool_indices
from nnferry.frontend.operands import check_rank
from nnferry.ir import FLOAT32, INT32, Builder, Dim, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.windows import explicit_pads

if TYPE_CHECKING:
    from nnferry.ir.op_methods import MaxPoolAttributes

_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = dict(enumerate(("NONE", "RELU", "RELU_N1_TO_1", "RELU6")))
_INDEX_MARGIN = 0.1  # indices travel as floats, and are truncated
_MAX_WINDOW = 64


def _fields(ctx: NodeContext, count: int) -> tuple[str, list[int]]:
    data = ctx.custom_options()
    require(len(data) >= 4 * count, f"its options take {4 * count} bytes, not {len(data)}")
    padding, *numbers = struct.unpack_from(f"<{count}i", data)
    require(padding in _PADDINGS, f"its padding is {padding}, which does not exist")
    return _PADDINGS[padding], numbers


@reads("Convolution2DTransposeBias", custom=True)
def transpose_conv_with_bias(b: Builder, x: Value, weight: Value, bias: Value, *, ctx: NodeContext) -> Value:
    """The weights are [out, height, width, in]."""
    padding, (stride_w, stride_h) = _fields(ctx, 3)
    require(min(stride_h, stride_w) > 0, "its strides must be positive")
    check_rank(x, 4)
    strides = (stride_h, stride_w)
    kernel = static_shape(weight, 4)[1:3]
    sizes: list[Dim] = []
    for size, stride, taps in zip(x.shape[1:3], strides, kernel, strict=True):
        cut = dims.maximum(taps - (size - 1) % stride - 1, 0) if padding == "SAME" else 0
        sizes.append((size - 1) * stride + taps - cut)
    # LiteRT's own kernel goes by the declared result, which for odd sizes can be larger than MediaPipe's.
    if x.shape[1:3] == ctx.input(0).stored_shape[1:3] and len(ctx.output().stored_shape) == 4:
        sizes = list(ctx.output().stored_shape[1:3])
    return transposed_conv(b, x, b.transpose(weight, perm=(3, 0, 1, 2)), bias, sizes, padding, strides, (1, 1))


def _tiling(ctx: NodeContext) -> tuple[str, tuple[int, int], str]:
    padding, (stride_w, stride_h, width, height, activation) = _fields(ctx, 6)
    require(0 < min(height, width) <= max(height, width) <= _MAX_WINDOW, f"its window cannot be {height}x{width}")
    if (stride_h, stride_w) != (height, width):
        raise UnsupportedError("strides that differ from the window")
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {activation}")
    return padding, (height, width), _ACTIVATIONS[activation]


@reads("MaxPoolingWithArgmax2D", custom=True)
def max_pool_with_argmax(b: Builder, x: Value, *, ctx: NodeContext) -> list[Value]:
    """An index is the row-major position within its own window."""
    padding, kernel, activation = _tiling(ctx)
    x = channels_first(b, x)
    window: MaxPoolAttributes = {"kernel": kernel, "strides": kernel, "dilations": (1, 1), "pads": pads_of(padding)}
    pooled = b.max_pool(x, **window)
    places = b.cast(max_pool_indices(b, x, **window), dtype=INT32)
    top, left = explicit_pads(x.shape[2:], kernel, kernel, (1, 1), pads_of(padding))[:2]
    row = b.mod(b.add(b.floor_div(places, x.shape[3]), top), kernel[0])
    column = b.mod(b.add(b.mod(places, x.shape[3]), left), kernel[1])
    indices = b.add(b.cast(b.add(b.mul(row, kernel[1]), column), dtype=FLOAT32), _INDEX_MARGIN)
    return [channels_last(b, activate(b, pooled, activation)), channels_last(b, indices)]


@reads("MaxUnpooling2D", custom=True)
def max_unpool(b: Builder, x: Value, indices: Value, *, ctx: NodeContext) -> Value:
    _, (rows, columns), activation = _tiling(ctx)
    if activation != "NONE":
        raise UnsupportedError(f"the activation {activation}")
    check_rank(x, 4)
    batch, height, width, channels = x.shape
    x, indices = (reshape_to(b, value, [batch * height, 1, width, 1, channels]) for value in (x, indices))
    window_positions = np.arange(rows * columns, dtype=FLOAT32).reshape(rows, 1, columns, 1)
    spread = b.where(b.equal(b.floor(indices), window_positions), x, 0)
    return reshape_to(b, spread, [batch, height * rows, width * columns, channels])
