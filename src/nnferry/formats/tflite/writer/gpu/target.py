"""Exact equivalents, in documented operators, of those that the delegate's documentation leaves out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import direct, is_float
from nnferry.formats.tflite.writer.ops import slicing
from nnferry.formats.tflite.writer.ops.convolution import is_depthwise, window_options
from nnferry.formats.tflite.writer.target import TARGET, rules_for
from nnferry.ir import INT32, INT64, Builder, Node, OpName, Value, dims
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.ir.types import MAX_RANK
from nnferry.ops import convolution_steps
from nnferry.ops.convolution_steps import Conv
from nnferry.ops.movement import reshape_to
from nnferry.passes.rewrite import Rules, reapply

BEFORE_LAYOUT = Rules()
_RULES = Rules()
_KERNELS: Kernels[Emitter] = Kernels()


def _rank_limit(node: Node) -> int:
    """Casts between the two integer widths cancel, so they need no reshapes."""
    is_transient = node.op == "cast" and {node.input(0).dtype, node.output.dtype} == {INT32, INT64}
    return MAX_RANK if is_transient else PORTABLE_RANK


@BEFORE_LAYOUT.on("conv")
def split_conv_groups(b: Builder, node: Node) -> Value | None:
    if CHANNELS_LAST in node.attrs or is_depthwise(node):
        return None
    return convolution_steps.without_groups(b, Conv.of(node))


@_RULES.on("conv_transpose")
def detach_conv_transpose_bias(b: Builder, node: Node) -> Value | None:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    if CHANNELS_LAST not in node.attrs or bias is None:
        return None
    return b.add(reapply(b, node, x, weight, None)[0], bias)


@_RULES.on("linear")
def convert_linear_to_conv(b: Builder, node: Node) -> Value | None:
    """The documented FULLY_CONNECTED gives a matrix only."""
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    if x.rank == 2 or not x.type.is_static:
        return None
    pixels = reshape_to(b, x, [1, 1, dims.product(x.shape[:-1]), x.shape[-1]])
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": (0,) * 4}
    kernel = b.unsqueeze(weight, axes=[2, 3])
    (y,) = b.apply("conv", pixels, kernel, bias, **window, channels_last=True, activation=node.attrs.get(ACTIVATION))
    return reshape_to(b, y, node.output.shape)


@_RULES.on("reduce_mean", "reduce_sum", "reduce_max")
def convert_reduction_to_pool(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    axes = sorted(node.attrs["axes"])
    if not (x.is_float and x.type.is_static and x.size):
        return None
    if axes != list(range(axes[0], axes[-1] + 1)):
        return reapply(b, node, *reapply(b, node, x, axes=axes[:1]), axes=axes[1:])[0]
    runs = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    before, count, after = map(dims.product, runs)
    if x.rank == 4 and axes == [1, 2]:
        image = x
        kernel = x.shape[1:3]
    else:
        image = reshape_to(b, x, [1, before, count, after])
        kernel = (1, count)
    pool: OpName = "max_pool" if node.op == "reduce_max" else "average_pool"
    (y,) = b.apply(pool, image, kernel=kernel, strides=(1, 1), dilations=(1, 1), pads=(0,) * 4, channels_last=True)
    result = reshape_to(b, y, node.output.shape)
    return b.mul(result, count) if node.op == "reduce_sum" else result


@_RULES.on("neg", "square", "hard_swish", "split", "log_softmax", "reduce_min")
def expand_undocumented_op(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    return expand(b, node) if node.input(0).is_float else None


@_RULES.on("abs")
def convert_abs_to_relus(b: Builder, node: Node) -> Value | None:
    """The maximum of x and -x could be a negative zero."""
    (x,) = node.operands
    return b.add(b.relu(x), b.relu(b.neg(x))) if x.is_float else None


@_RULES.on("clip")
def expand_unit_clip(b: Builder, node: Node) -> Value | None:
    return b.minimum(b.maximum(node.input(0), -1), 1) if node.attrs == {"low": -1, "high": 1} else None


@_RULES.on("leaky_relu")
def convert_leaky_relu_to_prelu(b: Builder, node: Node) -> Value:
    (x,) = node.operands
    slope = node.attrs["slope"]
    if x.rank == 4 and isinstance(channels := x.shape[3], int) and channels > 1:
        return b.prelu(x, np.full((1, 1, channels), slope, np.float32))
    return b.add(b.relu(x), b.mul(b.minimum(x, 0), slope))


@_RULES.on("div")
def convert_div_to_mul(b: Builder, node: Node) -> Value | None:
    """Only a power of two has an exact one."""
    x, y = node.operands
    is_exact = x.is_float and y.is_constant and ACTIVATION not in node.attrs and _has_exact_reciprocals(y)
    return b.mul(x, b.reciprocal(y)) if is_exact else None


def _has_exact_reciprocals(divisor: Value) -> bool:
    fractions, exponents = np.frexp(divisor.array())
    return bool((np.abs(fractions) == 0.5).all() and (np.abs(exponents) < 100).all())


@_RULES.on("tile")
def convert_tile_to_mul(b: Builder, node: Node) -> Value | None:
    x, repeats = node.operands
    if not x.is_float or x.is_constant or not repeats.is_constant or x.rank > PORTABLE_RANK:
        return None
    is_broadcast = all(count == 1 or size == 1 for count, size in zip(repeats.elements(), x.shape, strict=True))
    return b.mul(x, np.ones(repeats.elements(), np.float32)) if is_broadcast else None


@_RULES.on("pad")
def expand_filled_pad(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    fill = node.optional_input(2)
    if node.attrs["mode"] != "constant" or fill is None or fill.scalar() in (0, None) or not node.output.type.is_static:
        return None
    results = expand(b, node)
    return results if isinstance(results, Value) and x.is_float else None


_KERNELS.emits("slice", when=slicing.has_constant_bounds)(slicing.strided_slice)
_KERNELS.emits("pow", when=is_float)(direct)


@_KERNELS.emits("conv_transpose", when=TARGET.has_kernel)
def conv_transpose_without_bias(out: Emitter, node: Node) -> None:
    x, weight = node.operands[:2]
    operands = [ints(node.output.shape), out.transposed(weight, (1, 2, 3, 0)), x]
    out.op("TRANSPOSE_CONV", operands, node.outputs, **window_options(node))


GPU_TARGET = Target("TFLite", rules_for(_rank_limit, _RULES), Kernels(_KERNELS, TARGET.kernels))
