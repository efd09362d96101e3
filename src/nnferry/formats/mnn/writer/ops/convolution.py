"""Convolutions, and the one place where their weights are stored."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnferry.backend.int8.regions import is_quantized, qparams_of
from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.serialize import Table
from nnferry.formats.mnn.writer.storage_types import storage_weights
from nnferry.formats.mnn.writer.weights import store_compressed
from nnferry.ir import FLOAT32, Builder, Node, Operand, Quantization, Value, Weights
from nnferry.ir.op import ACTIVATION
from nnferry.ops.convolution_steps import Conv, as_2d, without_groups, without_pads
from nnferry.ops.quantization import is_stored
from nnferry.ops.windows import SAME_UPPER, explicit_pads, window_span
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def pointwise(b: Builder, x: Value, weight: Operand, bias: Value | None) -> Value:
    return b.conv(x, weight, bias, strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0))


def store_weights(out: Emitter, table: Table, node: Node, channels: int) -> None:
    """Put constant weights, in the IR's order, into a Convolution2D table. The bias is never optional."""
    weight = node.input(1)
    bias = node.optional_input(2)
    table["bias"] = _zeros(channels) if bias is None else storage_weights(bias)
    if weight.is_constant:
        own = storage_weights(weight)
        table["weight"] = own.reshaped or own
        out.net.storage.allow_external(table, (table, "weight"), (table, "bias"))
    else:
        store_compressed(out.net.storage, table, node)


@functools.lru_cache(maxsize=64)
def _zeros(count: int) -> Weights:
    """The same object each time, so that layers which share their weights share all that is stored."""
    return Weights((count,), FLOAT32, lambda: np.zeros(count, FLOAT32))


def has_constant_weights(node: Node) -> bool:
    return all(value.is_constant for value in node.operands[1:])


def _has_stored_weights(node: Node) -> bool:
    weight = node.input(1)
    bias = node.optional_input(2)
    return is_stored(weight) and (bias is None or bias.is_constant)


def _is_depthwise(node: Node) -> bool:
    weight = node.input(1)
    groups = node.attrs["groups"]
    return bool(weight.shape[:2] == (groups, 1))


@RULES.on("conv", "conv_transpose")
def fit_convolution(b: Builder, node: Node) -> Value | None:
    if ACTIVATION in node.attrs:
        return None
    conv = Conv.of(node)
    if conv.x.rank != 4:
        return as_2d(b, conv)
    if (
        is_stored(conv.weight) and conv.bias is not None and not conv.bias.is_constant
    ):  # keep the weights inside the operator
        return b.add(conv.apply(b, bias=None), b.unsqueeze(conv.bias, axes=[1, 2]))
    if isinstance(conv.pads, str):
        return _without_same_padding(b, conv)
    # Depthwise ones aside, only a forward convolution with constant weights gets its groups right.
    if conv.groups > 1 and not _is_depthwise(node) and (conv.is_transposed or not is_stored(conv.weight)):
        return without_groups(b, conv)
    if not conv.is_transposed:
        return _filter_then_sum(b, conv)
    # Deconvolution can extend only its end, and the depthwise one crashes if a whole window is cut off.
    spans = 2 * list(map(window_span, conv.kernel, conv.dilations))
    crashes = _is_depthwise(node) and any(amount >= span for amount, span in zip(conv.pads, spans, strict=True))
    return without_pads(b, conv) if crashes or min(conv.pads[:2]) < 0 else None


def _filter_then_sum(b: Builder, conv: Conv) -> Value | None:
    """With one output channel, most of each vector is idle. Filtering each input channel apart is twice as fast."""
    outputs, inputs, *kernel = conv.weight.type.static_shape
    if outputs > 1 or inputs == 1 or math.prod(kernel) < 5 or not conv.weight.is_constant:
        return None
    filtered = conv.apply(b, weight=b.reshape(conv.weight, [inputs, 1, *kernel]), bias=None, groups=inputs)
    return pointwise(b, filtered, np.ones((1, inputs, 1, 1), np.float32), conv.bias)


def _without_same_padding(b: Builder, conv: Conv) -> Value | None:
    pads = explicit_pads(conv.x.shape[2:], conv.kernel, conv.strides, conv.dilations, conv.pads)
    if all(isinstance(amount, int) for amount in pads):
        return conv.apply(b, pads=pads)
    # MNN's own SAME goes negative when a stride exceeds the kernel.
    fits = conv.pads == SAME_UPPER and all(
        size >= stride for size, stride in zip(conv.kernel, conv.strides, strict=True)
    )
    return None if fits and is_stored(conv.weight) else without_pads(b, conv)


@KERNELS.emits("conv", "conv_transpose", when=lambda node: node.output.rank == 4)
def convolution(out: Emitter, node: Node) -> None:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    attrs = node.attrs
    channels = node.output.type.shape[1]
    assert isinstance(channels, int)
    common = {
        "outputCount": channels,
        "inputCount": weight.shape[1] * attrs["groups"] if node.op == "conv" else weight.shape[0],
        "group": attrs["groups"],
        "relu": attrs.get(ACTIVATION) == "relu" or None,
        "relu6": attrs.get(ACTIVATION) == "relu6" or None,
    } | _padding(attrs["pads"])
    window = {"kernel": weight.shape[2:], "stride": attrs["strides"], "dilate": attrs["dilations"]}
    for name, (along_y, along_x) in window.items():
        common |= {f"{name}Y": along_y, f"{name}X": along_x}
    table = {"common": common}
    operands = [out.packed(x)]
    if _has_stored_weights(node):
        store_weights(out, table, node, channels)
        if is_quantized(node.output):
            _describe_integers(table, qparams_of(x), qparams_of(node.output))
    else:
        operands += [out.plain(weight), out.array(np.zeros(channels)) if bias is None else out.plain(bias)]
    kind = "Convolution" if node.op == "conv" else "Deconvolution"
    if _is_depthwise(node):
        kind += "Depthwise"
    out.define(node.output, out.add(kind, ("Convolution2D", table), *operands), packed=True)


def _describe_integers(table: Table, source: Quantization, result: Quantization) -> None:
    """Releases before 3.4 look here for what the tensors' own descriptions say, and crash if it is missing."""
    table["quanParameter"] |= {"scaleIn": float(source.scale), "scaleOut": float(result.scale)}
    table["symmetricQuan"] = {"zeroPoint": int(source.zero_point), "outputZeroPoint": int(result.zero_point)}


def _padding(pads: Sequence[int] | str) -> Table:
    if isinstance(pads, str):
        return {"padMode": "SAME"}
    if min(pads) < 0:
        return {"pads": [max(amount, 0) for amount in pads], "outPads": [max(-amount, 0) for amount in pads[2:]]}
    return {"padY": pads[0], "padX": pads[1]} if pads[:2] == pads[2:] else {"pads": pads}
