"""Convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.formats.ncnn.writer.ops.norms import scale_channels
from nnferry.formats.ncnn.writer.ops.windows import per_axis, same_or_fixed_pads
from nnferry.formats.ncnn.writer.quantization import IntegerLayer
from nnferry.ir import Builder, Node, Value
from nnferry.ops.convolution_steps import Conv
from nnferry.ops.movement import along_axis
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.ops.windows import SAME_UPPER, effective_dilations
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()

# Keys by axis, from the last.
_KERNEL, _DILATION, _STRIDE = (1, 11, 21), (2, 12, 22), (3, 13, 23)
_BEFORE, _AFTER, _OUTPUT_PADDING = (4, 14, 24), (15, 16, 17), (18, 19, 20)
_SAME_UPPER, _SAME_LOWER = -233, -234


@RULES.on("conv", "conv_transpose", "linear")
def add_variable_bias_apart(b: Builder, node: Node) -> Value | None:
    x, weight, *bias = node.operands
    if not bias or (is_stored(bias[0]) and is_stored(weight)):
        return None
    (y,) = reapply(b, node, x, weight)
    return b.add(y, bias[0] if node.op == "linear" else along_axis(b, bias[0], 1, y.rank))


def _pads(conv: Conv) -> tuple[int, ...] | str | None:
    return same_or_fixed_pads(conv.x.shape[2:], conv.kernel, conv.strides, conv.dilations, conv.pads)


def _convolves(node: Node) -> bool:
    conv = Conv.of(node)
    return _pads(conv) is not None and (conv.x.rank == 4 or (conv.x.rank == 5 and is_stored(conv.weight)))


def _deconvolves(node: Node) -> bool:
    """It can extend the ends of its result, but not the starts."""
    conv = Conv.of(node)
    return conv.x.rank in (4, 5) and is_stored(conv.weight) and min(node.attrs["pads"][: conv.x.rank - 2]) >= 0


def _settings(node: Node, pads: Sequence[int]) -> Settings:
    conv, count = Conv.of(node), len(pads) // 2
    outputs, size = node.output.shape[1], conv.weight.size
    assert isinstance(outputs, int) and isinstance(size, int)
    window = {
        **per_axis(_KERNEL, conv.kernel),
        **per_axis(_DILATION, effective_dilations(conv.kernel, conv.dilations)),
        **per_axis(_STRIDE, conv.strides),
        **per_axis(_BEFORE, pads[:count]),
        **per_axis(_AFTER, pads[count:]),
    }
    return {0: outputs, 5: conv.bias is not None, 6: size, **window} | ({7: conv.groups} if conv.groups > 1 else {})


def _type(base: str, conv: Conv) -> str:
    return base + "DepthWise" * (conv.groups > 1) + "3D" * (conv.x.rank == 5)


@KERNELS.emits("conv", when=_convolves)
def convolution(out: Emitter, node: Node) -> None:
    conv, mat = Conv.of(node), out.layout(node).mat
    pads = _pads(conv) or ()
    if isinstance(pads, str):
        pads = (_SAME_UPPER if pads == SAME_UPPER else _SAME_LOWER,) * 2 * len(conv.kernel)
    type, settings = _type("Convolution", conv), _settings(node, pads)
    if not is_stored(conv.weight):
        out.compute(node, type, [out.operand(node, 0), out.operand(node, 1)], settings | {19: 1})
    elif integer := IntegerLayer.of(node):
        top = out.add(type, [out.view(integer.x, out.layout(node, 0))], settings, mat)
        integer.complete(top, [weights.bare(conv.bias)] if conv.bias else [])
        out.result(node, top)
    else:
        _with_weights(out, node, type, settings, weights.tagged(conv.weight))


@KERNELS.emits("conv_transpose", when=_deconvolves)
def deconvolution(out: Emitter, node: Node) -> None:
    conv, pads = Conv.of(node), node.attrs["pads"]
    extension = per_axis(_OUTPUT_PADDING, [max(-amount, 0) for amount in pads[len(conv.kernel) :]])
    settings = _settings(node, [max(amount, 0) for amount in pads]) | extension
    outputs_first = weights.tagged(conv.weight, lambda w: w.reshape(conv.groups, -1, *w.shape[1:]).swapaxes(1, 2))
    _with_weights(out, node, _type("Deconvolution", conv), settings, outputs_first)


def _with_weights(out: Emitter, node: Node, type: str, settings: Settings, stored: weights.Stored) -> None:
    x, mat, bias = out.operand(node, 0), out.layout(node).mat, node.optional_input(2)
    if (ratios := weights.channel_ratios(node.input(1))) is None:
        out.result(node, out.add(type, [x], settings, mat, weights=[stored, *([weights.bare(bias)] if bias else [])]))
        return
    ratios = np.resize(ratios, node.output.type.with_shape(mat[:1]).static_shape)
    shifts = real_weights(bias).load() if bias else np.zeros_like(ratios)
    out.result(node, scale_channels(out, out.add(type, [x], settings | {5: 0}, mat, weights=[stored]), ratios, shifts))
