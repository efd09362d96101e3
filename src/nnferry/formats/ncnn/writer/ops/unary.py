"""Functions of one operand, and casts."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import Formula, Term, elementwise
from nnferry.formats.ncnn.writer.net import Blob
from nnferry.ir import BOOL, FLOAT32, Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits(
    "abs", "neg", "floor", "ceil", "square", "sqrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan", "round"
)
def unary(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x: f.unary(node.op, x))


@KERNELS.emits("log", "tanh", "erf")
def own_layer(out: Emitter, node: Node) -> None:
    """UnaryOp's logarithm of 0 is NaN."""
    elementwise(out, node, lambda f, x: f.layer({"log": "Log", "tanh": "TanH", "erf": "Erf"}[node.op], x))


@KERNELS.emits("cast")
def cast(out: Emitter, node: Node) -> None:
    x, y = node.input(0), node.output
    if y.dtype == BOOL and x.is_float:
        elementwise(out, node, lambda f, x: f.add(f.exceeds(f.unary("abs", x), 0.0), f.sub(1.0, is_number(f, x))))
    elif y.dtype == BOOL:
        elementwise(out, node, lambda f, x: f.exceeds(f.unary("abs", x), 0.0))
    elif x.is_float and not y.is_float:
        elementwise(out, node, lambda f, x: f.unary("trunc", x))
    else:
        out.alias(node)


@KERNELS.emits("is_nan")
def is_nan(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x: f.sub(1.0, is_number(f, x)))


@KERNELS.emits("is_inf")
def is_inf(out: Emitter, node: Node) -> None:
    elementwise(out, node, lambda f, x: f.exceeds(f.unary("abs", x), float(np.finfo(FLOAT32).max)))


def is_number(f: Formula, x: Term) -> Term:
    return f.exceeds(f.unary("abs", x), -1.0) if isinstance(x, Blob) else 1.0
