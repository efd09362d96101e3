"""Activation functions and softmax."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import FLOATS, SINGLE, direct, dtypes, same_name
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("relu", types=FLOATS | dtypes("i1 i4"))(same_name)
KERNELS.emits("sigmoid", types=FLOATS)(same_name)
KERNELS.emits("softplus", types=SINGLE)(same_name)
KERNELS.emits("hard_swish", types=SINGLE)(direct("HardSwish"))
KERNELS.emits("prelu", types=SINGLE, when=lambda node: node.input(0).shape == node.output.shape)(direct("PRelu"))
KERNELS.emits("softmax", types=FLOATS)(direct("Softmax", axis="axis"))
KERNELS.emits("log_softmax", types=FLOATS)(direct("LogSoftmax", axis="axis"))


@KERNELS.emits("leaky_relu", types=SINGLE)
def leaky_relu(out: Emitter, node: Node) -> None:
    out.result(node, "LeakyRelu", *node.inputs, alpha=float(node.attrs["slope"]))


@KERNELS.emits("elu", types=SINGLE)
def elu(out: Emitter, node: Node) -> None:
    out.result(node, "Elu", *node.inputs, alpha=float(node.attrs["alpha"]))


@KERNELS.emits("hard_sigmoid", types=SINGLE)
def hard_sigmoid(out: Emitter, node: Node) -> None:
    out.result(node, "HardSigmoid", *node.inputs, alpha=float(node.attrs["alpha"]), beta=float(node.attrs["beta"]))


@KERNELS.emits("gelu", types=SINGLE)
def gelu(out: Emitter, node: Node) -> None:
    out.result(node, "Gelu", *node.inputs, approximate="tanh" if node.attrs["approximate"] else None)


@KERNELS.emits("clip", types=FLOATS, when=lambda node: node.attrs["low"] <= node.attrs["high"])
def clip(out: Emitter, node: Node) -> None:
    """Both bounds are always given: an absent one stands for the largest finite number, which would cut infinities."""
    with np.errstate(over="ignore"):
        bounds = [np.array(node.attrs[end], node.output.dtype) for end in ("low", "high")]
    out.result(node, "Clip", *node.inputs, *bounds)
