"""Mathematical functions of one operand."""

from __future__ import annotations

from typing import Final

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.nc4hw4 import emit_elementwise
from nnferry.formats.mnn.writer.storage_types import gives_floats, gives_integers
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


# Left to their expansions: ROUND takes halves away from zero, LOG1P and EXPM1 lose all precision near zero, and NEG
# loses the sign of zero.
_FUNCTIONS: Final = (
    "floor", "ceil", "square", "sqrt", "rsqrt", "reciprocal", "log", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "asinh", "acosh", "atanh", "sign", "erf", "tanh",
)  # fmt: skip


@KERNELS.emits(*_FUNCTIONS, when=gives_floats)
def function(out: Emitter, node: Node) -> None:
    emit_elementwise(out, node, lambda x: out.unary(node.op.upper(), x))


@KERNELS.emits("abs", when=gives_floats)
def absolute(out: Emitter, node: Node) -> None:
    # ABS turns NaN into 0; MAXIMUM gives its second operand when either is NaN.
    emit_elementwise(out, node, lambda x: out.binary("MAXIMUM", out.unary("ABS", x), x))


@KERNELS.emits("exp")
def exp(out: Emitter, node: Node) -> None:
    """EXP clamps its operand, NaN too, to ±87. Squaring reaches 0 and infinity, and e^x > x lets NaN back in."""

    def compute(x: Tensor) -> Tensor:
        root = out.unary("EXP", out.binary("MUL", x, out.real(0.5)))
        return out.binary("MAXIMUM", out.unary("SQUARE", root), x)

    emit_elementwise(out, node, compute)


@KERNELS.emits("neg", "square", "sign", when=gives_integers)
def integer_function(out: Emitter, node: Node) -> None:
    out.define(node.output, out.unary(node.op.upper(), out.plain(node.input(0))))


@KERNELS.emits("logical_not")
def logical_not(out: Emitter, node: Node) -> None:
    out.define(node.output, out.binary("SUB", out.ints(1), out.plain(node.input(0))))
