"""Arithmetic of two operands."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import Formula, Term, elementwise, number_in
from nnferry.formats.ncnn.writer.ops.norms import per_channel, scale_channels
from nnferry.ir import FLOAT32, Builder, Node, Value
from nnferry.ops.arithmetic import signed_power
from nnferry.passes.algebra import feeds_a_threshold
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@KERNELS.emits("add")
def add(out: Emitter, node: Node) -> None:
    """A factor and a shift for each channel take one pass together."""
    for x, shift in itertools.permutations(node.operands):
        product = x.only_made_by("mul")
        for scaled, factor in itertools.permutations(product.operands) if product else ():
            factors, shifts = (per_channel(out, node, scaled, each) for each in (factor, shift))
            if factors is not None and shifts is not None:
                out.result(node, scale_channels(out, out.view(scaled, out.layout(node)), factors, shifts))
                return
    binary(out, node)


@KERNELS.emits("mul")
def mul(out: Emitter, node: Node) -> None:
    for x, gate in itertools.permutations(node.operands):
        softplus = (tanh := gate.made_by("tanh")) and tanh.input(0).made_by("softplus")
        if softplus and softplus.input(0) is x:
            out.result(node, out.add("Mish", [out.view(x, out.home(x))]), layout=out.home(x))
            return
    binary(out, node)


@KERNELS.emits("sub", "maximum", "minimum", "atan2")
def binary(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x, y: f.binary(node.op, x, y))


@KERNELS.emits("div", types=[FLOAT32])
def divide(out: Emitter, node: Node) -> None:
    is_coordinate = out.net.is_exact and node.output.rank <= 1
    elementwise(out, node, Formula.rounded_div if is_coordinate or feeds_a_threshold(node.output) else Formula.div)


@KERNELS.emits("div", "floor_div", "mod", "fmod", when=lambda node: not node.output.is_float)
def divide_integers(out: Emitter, node: Node) -> None:
    """Adding a half keeps the quotient clear of whole numbers, so that its rounding error cannot matter."""

    def formula(f: Formula, x: Term, y: Term) -> Term:
        rounding, signed = ("trunc", x) if node.op in ("div", "fmod") else ("floor", y)
        quotient = f.unary(rounding, f.div(f.add(x, f.clip(signed, -0.5, 0.5)), y))
        return f.sub(x, f.mul(quotient, y)) if node.op in ("mod", "fmod") else quotient

    elementwise(out, node, formula)


@RULES.on("mod")
def keep_infinite_divisors_out(b: Builder, node: Node) -> Value | None:
    x, y = node.operands
    if not x.is_float or (y.is_constant and np.isfinite(y.array()).all()):
        return None
    by_infinity = b.add(b.where(b.less(b.mul(x, y), 0), y, x), b.sub(x, x))  # the last is NaN for an infinite x
    return b.where(b.is_inf(y), by_infinity, b.sub(x, b.mul(b.floor_div(x, y), y)))


@KERNELS.emits("pow", types=[FLOAT32], when=lambda node: number_in(node.input(1)) is not None)
def power(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x, exponent: f.layer("Power", x, {0: exponent}))


@RULES.on("pow")
def spell_out_power(b: Builder, node: Node) -> Value | None:
    """BinaryOp's power is NaN for any base that is not positive."""
    x, y = node.operands
    if not x.is_float:
        return None
    if (exponent := number_in(y)) is not None:
        return b.mul(b.square(x), x) if exponent == 3 and x.shape == node.output.shape else None
    if x.is_constant and ((x.array() > 0) & (x.array() != 1) & np.isfinite(x.array())).all():
        return b.exp(b.mul(y, b.log(x)))
    logarithm = b.mul(y, b.log(b.abs(x)))
    magnitude = b.where(b.equal(logarithm, math.inf), math.inf, b.exp(logarithm))
    return signed_power(b, x, y, b.where(b.equal(b.abs(x), 1), 1, magnitude))
