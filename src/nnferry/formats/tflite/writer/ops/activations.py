"""Activation functions and softmax."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, direct, is_float, on_last_axis
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


_CLIPS = {(0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1", (0.0, float("inf")): "RELU"}


def _has_channel_slopes(node: Node) -> bool:
    x, slope = node.operands
    fits = slope.is_constant and 0 < slope.rank <= x.rank <= 4 and slope.size == slope.shape[-1] == x.shape[-1]
    return bool(fits and is_float(node))


KERNELS.emits("prelu", when=_has_channel_slopes)(direct)
KERNELS.emits("relu", "sigmoid", "hard_swish", types=FLOATS)(direct)


@KERNELS.emits("clip", when=lambda node: (node.attrs["low"], node.attrs["high"]) in _CLIPS)
def clip(out: Emitter, node: Node) -> None:
    out.op(_CLIPS[node.attrs["low"], node.attrs["high"]], node.inputs, node.outputs)


@KERNELS.emits("leaky_relu")
def leaky_relu(out: Emitter, node: Node) -> None:
    out.op("LEAKY_RELU", node.inputs, node.outputs, alpha=node.attrs["slope"])


@KERNELS.emits("elu", when=lambda node: node.attrs["alpha"] == 1)
def elu(out: Emitter, node: Node) -> None:
    out.op("ELU", node.inputs, node.outputs)


@KERNELS.emits("gelu")
def gelu(out: Emitter, node: Node) -> None:
    out.op("GELU", node.inputs, node.outputs, approximate=node.attrs["approximate"])


@KERNELS.emits("softmax", when=on_last_axis)
def softmax(out: Emitter, node: Node) -> None:
    out.op("SOFTMAX", node.inputs, node.outputs, beta=1.0)


@KERNELS.emits("log_softmax", when=on_last_axis)
def log_softmax(out: Emitter, node: Node) -> None:
    out.op("LOG_SOFTMAX", node.inputs, node.outputs)
