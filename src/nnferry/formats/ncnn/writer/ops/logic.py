"""Comparisons, logic and selection, on floats that are 0 or 1."""

from __future__ import annotations

import math

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import Formula, Term, elementwise
from nnferry.formats.ncnn.writer.net import Blob
from nnferry.formats.ncnn.writer.ops.unary import is_number
from nnferry.ir import FLOAT32, Node

KERNELS: Kernels[Emitter] = Kernels()


def _greater(f: Formula, x: Term, y: Term) -> Term:
    """Equal infinities differ by NaN, which exceeds nothing."""
    if not isinstance(y, Blob):
        return f.exceeds(x, y)
    return f.exceeds(f.sub(x, y), 0.0) if isinstance(x, Blob) else f.exceeds(f.unary("neg", y), -x)


@KERNELS.emits("greater")
def greater(out: Emitter, node: Node) -> None:
    elementwise(out, node, _greater)


@KERNELS.emits("greater_equal", "equal")
def unless_ordered(out: Emitter, node: Node) -> None:
    def formula(f: Formula, x: Term, y: Term) -> Term:
        is_ordered = f.mul(is_number(f, x), is_number(f, y)) if node.input(0).is_float else 1.0
        differs = f.exceeds(f.unary("abs", f.sub(x, y)), 0.0) if node.op == "equal" else _greater(f, y, x)
        return f.sub(is_ordered, differs)

    elementwise(out, node, formula)


@KERNELS.emits("logical_and", "logical_or")
def both_or_either(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x, y: f.binary("minimum" if node.op == "logical_and" else "maximum", x, y))


@KERNELS.emits("logical_xor")
def logical_xor(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x, y: f.unary("abs", f.sub(x, y)))


@KERNELS.emits("logical_not")
def logical_not(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x: f.sub(1.0, x))


@KERNELS.emits("where", types=[FLOAT32])
def select_floats(out: Emitter, node: Node) -> None:
    """A product with 0 would let the other side's infinity through, as NaN. A minimum with -inf does not.

    What a minimum makes of NaN depends on the processor. So Shrink takes it out first, and 0 / 0 puts it back.
    """
    may_be_nan = [not x.is_constant or np.isnan(x.array()).any() for x in node.operands[1:]]

    def formula(f: Formula, condition: Term, *sides: Term) -> Term:
        gate = f.mul(f.sub(condition, 0.5), math.inf)
        parts: list[Term] = []
        is_clean: Term = 1.0
        for side, sign, has_nan in zip(sides, (1.0, -1.0), may_be_nan, strict=True):
            own_gate = f.mul(gate, sign)
            if has_nan:
                is_unchosen = f.sub(1.0, condition) if sign > 0 else condition
                is_clean = f.mul(f.binary("maximum", is_number(f, side), is_unchosen), is_clean)
                side = f.layer("Shrink", side, {0: 0.0, 1: 0.0})
            parts.append(f.binary("minimum", side, own_gate))
        return f.add(f.binary("maximum", *parts), f.div(0.0, is_clean))

    elementwise(out, node, formula)


@KERNELS.emits("where")
def select_integers(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, flag, x, y: f.add(f.mul(flag, x), f.mul(f.sub(1.0, flag), y)))
