"""Float arithmetic, and comparison and selection of any type."""

from __future__ import annotations

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.writer.nc4hw4 import emit_elementwise, is_scalar
from nnferry.ir import Builder, Node, Value
from nnferry.ir.op import ACTIVATION
from nnferry.ops.arithmetic import mod_by_fmod

_ARITHMETIC = {
    "add": "ADD", "sub": "SUB", "mul": "MUL", "div": "REALDIV", "pow": "POW", "atan2": "ATAN2", "fmod": "MOD",
    "floor_div": "FLOORDIV",
}  # fmt: skip

# LESS is wrong on floats, so the expansions of less and less_equal swap their operands.
_COMPARISONS = {"greater": "GREATER", "greater_equal": "GREATER_EQUAL", "not_equal": "NOTEQUAL", "equal": "EQUAL"}


def _is_float(node: Node) -> bool:
    return node.output.is_float


@TARGET.emits(*_ARITHMETIC, when=_is_float)
def arithmetic(out: Emitter, node: Node) -> None:
    parameters = {"opType": _ARITHMETIC[node.op], "activationType": 1 if ACTIVATION in node.attrs else None}
    emit_elementwise(out, node, lambda x, y: out.add("BinaryOp", ("BinaryOp", parameters), x, y))


@TARGET.emits("maximum", "minimum", when=_is_float)
def extreme(out: Emitter, node: Node) -> None:
    """These kernels pass on a NaN only from their second operand."""
    operation = node.op.upper()

    def compute(x: Tensor, y: Tensor) -> Tensor:
        if any(value.is_constant for value in node.inputs):
            return out.binary(operation, x, y) if node.input(0).is_constant else out.binary(operation, y, x)
        zero_or_nan = out.binary("MINIMUM", out.real(0), out.binary("MAXIMUM", out.real(0), x))
        return out.binary("ADD", out.binary(operation, x, y), zero_or_nan)

    emit_elementwise(out, node, compute)


@TARGET.rewrites("mod")
def float_mod(b: Builder, node: Node) -> Value | None:
    """FLOORMOD multiplies a rounded quotient back, and loses the remainder of a large dividend."""
    return mod_by_fmod(b, *node.inputs) if node.output.is_float else None


@TARGET.rewrites("equal")
def float_equal(b: Builder, node: Node) -> Value | None:
    """EQUAL compares bits, so NaN equals itself and 0 differs from -0."""
    return b.logical_not(b.not_equal(*node.inputs)) if node.input(0).is_float else None


@TARGET.emits(*_COMPARISONS)
def comparison(out: Emitter, node: Node) -> None:
    """When the runtime broadcasts the first operand itself, it gives it the result's type and compares integers."""
    x, y = node.inputs
    first = out.broadcast(x, y) if x.is_float and not (is_scalar(x) or is_scalar(y)) else out.plain(x)
    out.define(node.output, out.binary(_COMPARISONS[node.op], first, out.plain(y)))


@TARGET.emits("where")
def where(out: Emitter, node: Node) -> None:
    """Select broadcasts its last operand only if it has to broadcast the one before."""
    condition, x, y = node.inputs
    last = out.plain(y) if is_scalar(y) else out.broadcast(y, x)
    out.define(node.output, out.add("Select", None, out.plain(condition), out.plain(x), last))
