"""Float functions of one operand."""

from __future__ import annotations

import numpy as np

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.writer.nc4hw4 import emit_elementwise, is_per_channel
from nnferry.formats.mnn.writer.storage_types import carried_weights
from nnferry.ir import Builder, Node, TensorType, Value, op
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.passes.rewrite import Rules

APPROXIMATIONS = Rules()

# Left to their expansions: ROUND takes halves away from zero, LOG1P and EXPM1 lose all precision near zero, and NEG
# loses the sign of zero.
_FUNCTIONS = {
    name: name.upper()
    for name in (
        "floor", "ceil", "square", "sqrt", "rsqrt", "reciprocal", "log", "sin", "cos", "tan", "asin", "acos", "atan",
        "sinh", "cosh", "asinh", "acosh", "atanh", "sign", "erf", "sigmoid", "tanh", "silu",
    )
} | {"hard_swish": "HARDSWISH", "softplus": "BNLL", "gelu": "GELU_STANDARD", "mnn.fast_gelu": "GELU"}  # fmt: skip

_WORTH_APPROXIMATING = 4096  # elements


def _is_float(node: Node) -> bool:
    return node.output.is_float


@TARGET.emits(*_FUNCTIONS, when=lambda node: node.output.is_float and not node.attrs.get("approximate"))
def function(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.unary(_FUNCTIONS[node.op], x))


@op("mnn.fast_gelu", axis_rule=ELEMENTWISE)
def fast_gelu(x: Value) -> TensorType:
    """The tanh form, with a rational function for tanh."""
    return x.type


@APPROXIMATIONS.on("gelu")
def approximate_gelu(b: Builder, node: Node) -> Value | None:
    """The exact kernel calls erf for each element. Standing in for it, the tanh form would be 15 times further off."""
    (x,) = node.inputs
    if isinstance(x.size, int) and x.size < _WORTH_APPROXIMATING:
        return None
    if node.attrs["approximate"]:
        b.note("GELU uses a fast approximation of tanh, and is off by up to 0.0002; --no-approximate makes it exact")
        return b.apply("mnn.fast_gelu", x)[0]
    b.note("GELU uses a fast approximation of erf, and is off by up to 0.00004; --no-approximate makes it exact")
    slope = b.sub(8.53294008, b.div(648.045876, b.add(b.square(x), 93.4038160)))  # a minimax fit
    return b.mul(b.sigmoid(b.mul(slope, x)), x)


@TARGET.emits("abs", when=_is_float)
def absolute(out: Emitter, node: Node) -> None:
    # ABS turns NaN into 0; MAXIMUM gives its second operand when either is NaN.
    emit_elementwise(out, node, lambda x: out.binary("MAXIMUM", out.unary("ABS", x), x))


@TARGET.emits("exp")
def exp(out: Emitter, node: Node) -> None:
    """EXP clamps its operand, NaN too, to ±87. Squaring reaches 0 and infinity, and e^x > x lets NaN back in."""

    def compute(x: Tensor) -> Tensor:
        root = out.unary("EXP", out.binary("MUL", x, out.real(0.5)))
        return out.binary("MAXIMUM", out.unary("SQUARE", root), x)

    emit_elementwise(out, node, compute)


@TARGET.emits("relu", when=_is_float)
def relu(out: Emitter, node: Node) -> None:
    # ReLU multiplies by a slope of 0, which turns -inf into NaN.
    emit_elementwise(out, node, lambda x: out.binary("MAXIMUM", out.real(0), x))


@TARGET.emits("leaky_relu", when=lambda node: node.attrs["slope"] != 0)
def leaky_relu(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.add("ReLU", ("Relu", {"slope": node.attrs["slope"]}), x))


@TARGET.emits("clip", when=lambda node: node.attrs["low"] <= node.attrs["high"])
def clip(out: Emitter, node: Node) -> None:
    with np.errstate(over="ignore"):
        low, high = np.array([node.attrs["low"], node.attrs["high"]]).astype(np.float32).tolist()
    emit_elementwise(out, node, lambda x: out.add("ReLU6", ("Relu6", {"minValue": low, "maxValue": high}), x))


@TARGET.emits("elu")
def elu(out: Emitter, node: Node) -> None:
    def compute(x: Tensor) -> Tensor:
        below = out.unary("EXPM1", out.binary("MINIMUM", out.real(0), x))
        if node.attrs["alpha"] != 1:
            below = out.binary("MUL", below, out.real(node.attrs["alpha"]))
        return out.binary("ADD", out.binary("MAXIMUM", out.real(0), x), below)

    emit_elementwise(out, node, compute)


@TARGET.rewrites("prelu")
def single_slope(b: Builder, node: Node) -> Value | None:
    x, slope = node.inputs
    if x.is_float and slope.rank <= x.rank and slope.scalar():
        return b.leaky_relu(x, slope=slope.scalar())
    return None


@TARGET.emits("prelu", when=lambda node: is_per_channel(node.inputs[1], node.input(0)))
def prelu(out: Emitter, node: Node) -> None:
    x, slope = node.inputs
    parameters = {"slopeCount": slope.size, "slope": carried_weights(slope)}
    out.define(node.output, out.add("PReLU", ("PRelu", parameters), out.packed(x)), packed=True)


@TARGET.emits("softmax")
def softmax(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("Softmax", ("Axis", {"axis": node.attrs["axis"]}), out.plain(node.input(0))))
