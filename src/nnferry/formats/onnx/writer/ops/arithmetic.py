"""Arithmetic, comparison, logic and selection."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import (
    ANY,
    BOOLS,
    FLOATS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    direct,
    dtypes,
    is_natural,
    same_name,
)
from nnferry.ir import Builder, Node, Value
from nnferry.ops.arithmetic import mod_by_fmod
from nnferry.ops.movement import with_rank
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


KERNELS.emits("add", "sub", "mul", "div", "less", "greater", types=NUMBERS)(same_name)
KERNELS.emits("equal", types=ANY)(same_name)
KERNELS.emits("pow", types=FLOATS)(same_name)
KERNELS.emits("where", types=FLOATS | dtypes("i4 i8 u1"))(same_name)
KERNELS.emits("mod", types=SIGNED | UNSIGNED)(same_name)
KERNELS.emits("less_equal", types=NUMBERS)(direct("LessOrEqual"))
KERNELS.emits("greater_equal", types=NUMBERS)(direct("GreaterOrEqual"))
KERNELS.emits("maximum", types=NUMBERS - dtypes("i2 u2"))(direct("Max"))
KERNELS.emits("minimum", types=NUMBERS - dtypes("i2 u2"))(direct("Min"))
KERNELS.emits("logical_and", types=BOOLS)(direct("And"))
KERNELS.emits("logical_or", types=BOOLS)(direct("Or"))
KERNELS.emits("logical_xor", types=BOOLS)(direct("Xor"))
KERNELS.emits("bit_and", types=SIGNED | UNSIGNED)(direct("BitwiseAnd"))
KERNELS.emits("bit_or", types=SIGNED | UNSIGNED)(direct("BitwiseOr"))
KERNELS.emits("bit_xor", types=SIGNED | UNSIGNED)(direct("BitwiseXor"))


@KERNELS.emits("fmod", types=FLOATS)
def fmod(out: Emitter, node: Node) -> None:
    out.result(node, "Mod", *node.inputs, fmod=1)


@RULES.on("mod")
def expand_float_mod(b: Builder, node: Node) -> Value | None:
    """ONNX's remainder of floats always takes the dividend's sign."""
    return mod_by_fmod(b, *node.operands) if node.output.is_float else None


@RULES.on("div")
def convert_div_to_reciprocal(b: Builder, node: Node) -> Value | None:
    """The runtime's optimiser turns 1 / x * y into y / x, even on integers, and forgets the axes of the 1."""
    one, x = node.operands
    if one.scalar() != 1:
        return None
    inverse = b.reciprocal(x) if x.is_float else b.where(b.equal(b.abs(x), 1), x, 0)
    return with_rank(b, inverse, node.output.rank)


@RULES.on("floor_div")
def convert_floor_div_of_sizes(b: Builder, node: Node) -> Value | None:
    """Shape arithmetic is far from overflow, and mostly from negative numbers too."""
    x, y = node.operands
    if x.is_float or x.tracked is None or None in x.elements():
        return None
    return b.div(x if is_natural(x) and is_natural(y) else b.sub(x, b.mod(x, y)), y)


@RULES.on("atan2")
def convert_atan2_to_atan(b: Builder, node: Node) -> Value | None:
    y, x = node.operands
    return b.atan(b.div(y, x)) if x.scalar() == 1 else None


def _shifts_within_width(node: Node) -> bool:
    """Larger shifts are undefined."""
    amounts = node.input(1)
    return bool(amounts.is_constant and (amounts.array() < 8 * amounts.dtype.itemsize).all())


@KERNELS.emits("shift_left", "shift_right", types=UNSIGNED, when=_shifts_within_width)
def shift(out: Emitter, node: Node) -> None:
    out.result(node, "BitShift", *node.inputs, direction=node.op.removeprefix("shift_").upper())
