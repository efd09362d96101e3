"""Elementwise ops and random numbers."""

from __future__ import annotations

import math

import numpy as np

from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.serialize import element_type
from nnferry.formats.onnx.writer.target import (
    ANY,
    BOOLS,
    FLOATS,
    NUMBERS,
    SIGNED,
    SINGLE,
    TARGET,
    UNSIGNED,
    is_natural,
    kernel,
    plain,
    types,
)
from nnferry.ir import Builder, Node, Value
from nnferry.ops.arithmetic import mod_by_fmod
from nnferry.ops.movement import with_rank

# The operators whose names are the IR's own in capitals.
_SAME_NAMES = {
    ANY: "identity equal",
    NUMBERS: "add sub mul div abs sign less greater",
    FLOATS: "exp log sqrt sin cos tanh floor ceil round reciprocal sigmoid pow",
    SINGLE: "tan asin acos atan sinh cosh asinh acosh atanh erf softplus",
    FLOATS | SIGNED: "neg",
    FLOATS | types("i1 i4"): "relu",
    FLOATS | types("i4 i8 u1"): "where",
}
for _accepted, _names in _SAME_NAMES.items():
    for _name in _names.split():
        plain(_name, _name.capitalize(), _accepted)
for _name in ("and", "or", "xor", "not"):
    plain(f"logical_{_name}", _name.capitalize(), BOOLS)
    plain(f"bit_{_name}", f"Bitwise{_name.capitalize()}", SIGNED | UNSIGNED)

plain("less_equal", "LessOrEqual", NUMBERS)
plain("greater_equal", "GreaterOrEqual", NUMBERS)
plain("maximum", "Max", NUMBERS - types("i2 u2"))
plain("minimum", "Min", NUMBERS - types("i2 u2"))
plain("mod", "Mod", SIGNED | UNSIGNED)
plain("is_nan", "IsNaN", FLOATS)
plain("is_inf", "IsInf", FLOATS)
plain("hard_swish", "HardSwish", SINGLE)
plain("prelu", "PRelu", SINGLE, when=lambda node: node.input(0).shape == node.output.shape)


def _with_float_attributes(op: str, op_type: str, **renamed: str) -> None:
    @kernel(op, SINGLE)
    def emit(out: Emitter, node: Node) -> None:
        out.result(node, op_type, *node.inputs, **{name: float(node.attrs[own]) for name, own in renamed.items()})


_with_float_attributes("leaky_relu", "LeakyRelu", alpha="slope")
_with_float_attributes("elu", "Elu", alpha="alpha")
_with_float_attributes("hard_sigmoid", "HardSigmoid", alpha="alpha", beta="beta")


@kernel("cast")
def cast(out: Emitter, node: Node) -> None:
    out.result(node, "Cast", *node.inputs, to=element_type(node.output.dtype))


@kernel("gelu", SINGLE)
def gelu(out: Emitter, node: Node) -> None:
    out.result(node, "Gelu", *node.inputs, approximate="tanh" if node.attrs["approximate"] else None)


@kernel("clip", FLOATS, when=lambda node: node.attrs["low"] <= node.attrs["high"])
def clip(out: Emitter, node: Node) -> None:
    """Both bounds are always given: an absent one stands for the largest finite number, which would cut infinities."""
    with np.errstate(over="ignore"):
        bounds = [np.array(node.attrs[end], node.output.dtype) for end in ("low", "high")]
    out.result(node, "Clip", *node.inputs, *bounds)


@kernel("fmod", FLOATS)
def fmod(out: Emitter, node: Node) -> None:
    out.result(node, "Mod", *node.inputs, fmod=1)


@TARGET.rewrites("mod")
def float_mod(b: Builder, node: Node) -> Value | None:
    """ONNX's remainder of floats always takes the dividend's sign."""
    return mod_by_fmod(b, *node.inputs) if node.output.is_float else None


@TARGET.rewrites("div")
def reciprocal(b: Builder, node: Node) -> Value | None:
    """The runtime's optimiser turns 1 / x * y into y / x, even on integers, and forgets the axes of the 1."""
    one, x = node.inputs
    if one.scalar() != 1:
        return None
    return with_rank(b, b.reciprocal(x) if x.is_float else b.where(b.equal(b.abs(x), 1), x, 0), node.output.rank)


@TARGET.rewrites("floor_div")
def divide_sizes(b: Builder, node: Node) -> Value | None:
    """Shape arithmetic is far from overflow, and mostly from negative numbers too."""
    x, y = node.inputs
    if x.is_float or x.tracked is None or None in x.elements():
        return None
    return b.div(x if is_natural(x) and is_natural(y) else b.sub(x, b.mod(x, y)), y)


@TARGET.rewrites("atan2")
def plain_atan(b: Builder, node: Node) -> Value | None:
    y, x = node.inputs
    return b.atan(b.div(y, x)) if x.scalar() == 1 else None


def _shifts_within_width(node: Node) -> bool:
    """Larger shifts are undefined."""
    amounts = node.inputs[1]
    return bool(amounts.is_constant and (amounts.array() < 8 * amounts.dtype.itemsize).all())


@kernel("shift_left", UNSIGNED, when=_shifts_within_width)
@kernel("shift_right", UNSIGNED, when=_shifts_within_width)
def shift(out: Emitter, node: Node) -> None:
    out.result(node, "BitShift", *node.inputs, direction=node.op.removeprefix("shift_").upper())


@TARGET.emits("random_uniform", "random_normal")
def random(out: Emitter, node: Node) -> None:
    op_type = "RandomUniformLike" if node.op == "random_uniform" else "RandomNormalLike"
    seed = node.attrs["seed"]
    zeros = out.step("ConstantOfShape", out.cast(node.input(0)))
    out.result(node, op_type, zeros, seed=None if seed is None else math.fmod(abs(seed), 2**24))
