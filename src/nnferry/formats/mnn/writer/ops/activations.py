"""Activation functions and softmax."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.nc4hw4 import emit_elementwise, is_per_channel
from nnferry.formats.mnn.writer.storage_types import gives_floats, storage_weights
from nnferry.ir import Builder, Node, OpName, TensorType, Value, op
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


APPROXIMATIONS = Rules()

_FUNCTIONS: dict[OpName, str] = {
    "sigmoid": "SIGMOID",
    "silu": "SILU",
    "hard_swish": "HARDSWISH",
    "softplus": "BNLL",
    "gelu": "GELU_STANDARD",
}

_SATURATED = 40.0
_WORTH_APPROXIMATING = 4096  # elements


@KERNELS.emits(*_FUNCTIONS, when=lambda node: node.output.is_float and not node.attrs.get("approximate"))
def function(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.unary(_FUNCTIONS[node.op], x))


@op("mnn.fast_gelu", axis_rule=ELEMENTWISE, expand=lambda b, x: b.gelu(x, approximate=True))
def fast_gelu(x: Value) -> TensorType:
    """The tanh form, with a rational function for tanh."""
    return x.type


@KERNELS.emits(fast_gelu.name)
def emit_fast_gelu(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.unary("GELU", x))


@APPROXIMATIONS.on("gelu")
def approximate_gelu(b: Builder, node: Node) -> Value | None:
    """The exact kernel calls erf for each element. Standing in for it, the tanh form would be 15 times further off."""
    (x,) = node.operands
    if isinstance(x.size, int) and x.size < _WORTH_APPROXIMATING:
        return None
    if node.attrs["approximate"]:
        b.note("GELU uses a fast approximation of tanh, and is off by up to 0.0002; --no-approximate makes it exact")
        return b.apply(fast_gelu.name, x)[0]
    b.note("GELU uses a fast approximation of erf, and is off by up to 0.00004; --no-approximate makes it exact")
    slope = b.sub(8.53294008, b.div(648.045876, b.add(b.square(x), 93.4038160)))  # a minimax fit
    # Unbounded, it would give subnormal numbers, on which the next layer is several times as slow on Intel's cores.
    return b.mul(b.sigmoid(b.clip(b.mul(slope, x), low=-_SATURATED, high=_SATURATED)), x)


@KERNELS.emits("relu", when=gives_floats)
def relu(out: Emitter, node: Node) -> None:
    # ReLU multiplies by a slope of 0, which turns -inf into NaN.
    emit_elementwise(out, node, lambda x: out.binary("MAXIMUM", out.real(0), x))


@KERNELS.emits("leaky_relu", when=lambda node: node.attrs["slope"] != 0)
def leaky_relu(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.add("ReLU", ("Relu", {"slope": node.attrs["slope"]}), x))


@KERNELS.emits("clip", when=lambda node: node.attrs["low"] <= node.attrs["high"])
def clip(out: Emitter, node: Node) -> None:
    with np.errstate(over="ignore"):
        low, high = np.array([node.attrs["low"], node.attrs["high"]]).astype(np.float32).tolist()
    emit_elementwise(out, node, lambda x: out.add("ReLU6", ("Relu6", {"minValue": low, "maxValue": high}), x))


@KERNELS.emits("elu")
def elu(out: Emitter, node: Node) -> None:
    def compute(x: Tensor) -> Tensor:
        below = out.unary("EXPM1", out.binary("MINIMUM", out.real(0), x))
        if node.attrs["alpha"] != 1:
            below = out.binary("MUL", below, out.real(node.attrs["alpha"]))
        return out.binary("ADD", out.binary("MAXIMUM", out.real(0), x), below)

    emit_elementwise(out, node, compute)


@RULES.on("prelu")
def convert_prelu_to_leaky_relu(b: Builder, node: Node) -> Value | None:
    x, slope = node.operands
    if x.is_float and slope.rank <= x.rank and slope.scalar():
        return b.leaky_relu(x, slope=slope.scalar())
    return None


@KERNELS.emits("prelu", when=lambda node: is_per_channel(node.input(1), node.input(0)))
def prelu(out: Emitter, node: Node) -> None:
    x, slope = node.operands
    parameters = {"slopeCount": slope.size, "slope": storage_weights(slope)}
    out.define(node.output, out.add("PReLU", ("PRelu", parameters), out.packed(x)), packed=True)


@KERNELS.emits("softmax")
def softmax(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("Softmax", ("Axis", {"axis": node.attrs["axis"]}), out.plain(node.input(0))))
