"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter, around
from nnferry.formats.ncnn.writer.formulas import elementwise
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.formats.ncnn.writer.ops.norms import per_channel
from nnferry.ir import FLOAT32, Node

KERNELS: Kernels[Emitter] = Kernels()

_LAYERS: dict[str, Callable[..., tuple[str, Settings]]] = {
    "relu": lambda: ("ReLU", {}),
    "leaky_relu": lambda slope: ("ReLU", {0: float(slope)}),
    "clip": lambda low, high: ("Clip", {0: float(low), 1: float(high)}),
    "sigmoid": lambda: ("Sigmoid", {}),
    "silu": lambda: ("Swish", {}),
    "softplus": lambda: ("BNLL", {}),
    "elu": lambda alpha: ("ELU", {0: float(alpha)}),
    "gelu": lambda approximate: ("GELU", {0: int(approximate)}),
    "hard_swish": lambda: ("HardSwish", {0: 1 / 6, 1: 0.5}),
    "hard_sigmoid": lambda alpha, beta: ("HardSigmoid", {0: float(alpha), 1: float(beta)}),
}


@KERNELS.emits("relu", "leaky_relu", "sigmoid", "silu", "softplus", "elu", "gelu", "hard_swish")
@KERNELS.emits("clip", when=lambda node: -math.inf < node.attrs["low"] <= node.attrs["high"] < math.inf)
@KERNELS.emits("hard_sigmoid", when=lambda node: node.attrs["alpha"] > 0)
def activation(out: Emitter, node: Node) -> None:
    type, settings = _LAYERS[node.op](**node.attrs)
    elementwise(out, node, lambda f, x: f.layer(type, x, settings))


@KERNELS.emits("prelu", types=[FLOAT32])
def prelu(out: Emitter, node: Node) -> None:
    if (slopes := per_channel(out, node, node.input(0), node.input(1))) is not None:
        out.result(node, out.add("PReLU", [out.aligned(node, 0)], {0: len(slopes)}, weights=[weights.bare(slopes)]))
    else:
        elementwise(
            out, node, lambda f, x, slope: f.add(f.binary("maximum", x, 0.0), f.mul(f.binary("minimum", x, 0.0), slope))
        )


@KERNELS.emits("softmax")
def softmax(out: Emitter, node: Node) -> None:
    mat, axis = out.layout(node).mat, out.mat_axis(node, node.attrs["axis"])
    if len(mat) > 3:
        mat, axis = around(mat, axis)[: 2 if axis == 3 else 3], 1
    out.result(node, out.add("Softmax", [out.operand(node, 0, mat)], {0: axis, 1: 1}))
