"""Arithmetic, comparison, logic and selection. Integers and booleans are computed as int32."""

from __future__ import annotations

import math

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.nc4hw4 import emit_elementwise, is_scalar
from nnferry.formats.mnn.writer.serialize import Table
from nnferry.formats.mnn.writer.storage_types import EXACT_IN_FLOAT, gives_floats, gives_integers, storage_weights
from nnferry.ir import BOOL, Builder, Node, OpName, TensorType, Value, op
from nnferry.ir.op import ACTIVATION
from nnferry.ops import RESHAPES
from nnferry.ops.arithmetic import mod_by_fmod
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_ARITHMETIC: dict[OpName, str] = {
    "add": "ADD", "sub": "SUB", "mul": "MUL", "div": "REALDIV", "pow": "POW", "atan2": "ATAN2", "fmod": "MOD",
    "floor_div": "FLOORDIV",
}  # fmt: skip

# DIV is not implemented, and on integers MOD takes the divisor's sign.
_INTEGER_ARITHMETIC: dict[OpName, str] = {
    "add": "ADD", "sub": "SUB", "div": "REALDIV", "floor_div": "FLOORDIV", "mod": "MOD", "bit_and": "BITWISE_AND",
    "bit_or": "BITWISE_OR", "bit_xor": "BITWISE_XOR", "logical_and": "MUL", "logical_or": "MAXIMUM",
    "logical_xor": "NOTEQUAL",
}  # fmt: skip

# LESS is wrong on floats, so the expansions of less and less_equal swap their operands.
_COMPARISONS: dict[OpName, str] = {
    "greater": "GREATER",
    "greater_equal": "GREATER_EQUAL",
    "not_equal": "NOTEQUAL",
    "equal": "EQUAL",
}


@KERNELS.emits(*_ARITHMETIC, when=gives_floats)
def arithmetic(out: Emitter, node: Node) -> None:
    parameters = {"opType": _ARITHMETIC[node.op], "activationType": 1 if ACTIVATION in node.attrs else None}
    emit_elementwise(out, node, lambda x, y: out.add("BinaryOp", ("BinaryOp", parameters), x, y))


@KERNELS.emits("maximum", "minimum", when=gives_floats)
def extreme(out: Emitter, node: Node) -> None:
    """These kernels pass on a NaN only from their second operand."""
    operation = node.op.upper()

    def compute(x: Tensor, y: Tensor) -> Tensor:
        if any(value.is_constant for value in node.operands):
            return out.binary(operation, x, y) if node.input(0).is_constant else out.binary(operation, y, x)
        zero_or_nan = out.binary("MINIMUM", out.real(0), out.binary("MAXIMUM", out.real(0), x))
        return out.binary("ADD", out.binary(operation, x, y), zero_or_nan)

    emit_elementwise(out, node, compute)


@RULES.on("mod")
def expand_float_mod(b: Builder, node: Node) -> Value | None:
    """FLOORMOD multiplies a rounded quotient back, and loses the remainder of a large dividend."""
    return mod_by_fmod(b, *node.operands) if node.output.is_float else None


@RULES.on("equal")
def expand_float_equal(b: Builder, node: Node) -> Value | None:
    """EQUAL compares bits, so NaN equals itself and 0 differs from -0."""
    return b.logical_not(b.not_equal(*node.operands)) if node.input(0).is_float else None


@KERNELS.emits(*_COMPARISONS)
def comparison(out: Emitter, node: Node) -> None:
    """When the runtime broadcasts the first operand itself, it gives it the result's type and compares integers."""
    x, y = node.operands
    first = out.broadcast(x, y) if x.is_float and not (is_scalar(x) or is_scalar(y)) else out.plain(x)
    out.define(node.output, out.binary(_COMPARISONS[node.op], first, out.plain(y)))


@KERNELS.emits("where")
def where(out: Emitter, node: Node) -> None:
    """Select broadcasts its last operand only if it has to broadcast the one before."""
    condition, x, y = node.operands
    last = out.plain(y) if is_scalar(y) else out.broadcast(y, x)
    out.define(node.output, out.add("Select", None, out.plain(condition), out.plain(x), last))


@KERNELS.emits(*_INTEGER_ARITHMETIC, when=gives_integers)
def integer_arithmetic(out: Emitter, node: Node) -> None:
    out.define(node.output, out.binary(_INTEGER_ARITHMETIC[node.op], *map(out.plain, node.operands)))


@KERNELS.emits("shift_left", "shift_right")
def bit_shift(out: Emitter, node: Node) -> None:
    """The processor takes a count modulo 32, where the IR shifts everything out."""
    x, count = map(out.plain, node.operands)
    operation = "LEFTSHIFT" if node.op == "shift_left" else "RIGHTSHIFT"
    known = node.input(1).scalar()
    shifted = out.binary(operation, x, count)
    if known is None or not 0 <= known < 32:
        emptied = out.ints(0) if node.op == "shift_left" else out.binary(operation, x, out.ints(31))
        too_far = out.binary("NOTEQUAL", out.binary("BITWISE_AND", count, out.ints(~31)), out.ints(0))
        shifted = out.add("Select", None, too_far, emptied, shifted)
    out.define(node.output, shifted)


def _magnitude(value: Value, depth: int = 6) -> float:
    """A bound on the size of an integer tensor's elements."""
    if value.is_constant:
        array = value.array()
        return max(-int(array.min(initial=0)), int(array.max(initial=0)))
    if value.dtype.itemsize < 4 and not value.is_float:
        return 1 if value.dtype == BOOL else 2 ** (8 * value.dtype.itemsize)
    node = value.made_by("cast", *RESHAPES, "transpose", "add", "sub", "mul")
    if node is None or value.is_float or depth == 0:
        return math.inf
    if node.op not in ("add", "sub", "mul"):
        return _magnitude(node.input(0), depth - 1)
    bounds = [max(_magnitude(operand, depth - 1), 1) for operand in node.operands]
    return math.prod(bounds) if node.op == "mul" else sum(bounds)


@KERNELS.emits("mul", "maximum", "minimum", when=gives_integers)
def exact_integer_arithmetic(out: Emitter, node: Node) -> None:
    """On x86 these three kernels round their integers to float32. A reduction over the stacked operands does not."""
    x, y = node.operands
    bound = _magnitude(node.output) if node.op == "mul" else max(_magnitude(x), _magnitude(y))
    if bound <= EXACT_IN_FLOAT:
        out.define(node.output, out.binary(node.op.upper(), out.plain(x), out.plain(y)))
        return
    operands = [out.broadcast(x, y), out.broadcast(y, x)]
    stacked = out.add("Pack", ("PackParam", {"dataType": "DT_INT32", "axis": 0}), *operands)
    parameters = {"operation": "PROD" if node.op == "mul" else node.op.upper(), "dim": [0], "dType": "DT_INT32"}
    out.define(node.output, out.add("Reduction", ("ReductionParam", parameters), stacked))


@op(
    "mnn.scale",
    evaluate=lambda x, factor, shift: x * (1 if factor is None else factor) + (0 if shift is None else shift),
)
def scale(x: Value, factor: Value | None = None, shift: Value | None = None) -> TensorType:
    """Both are constants, with one number or one for each channel."""
    return x.type


@KERNELS.emits(scale.name)
def emit_scale(out: Emitter, node: Node) -> None:
    x = node.input(0)
    factor = node.optional_input(1)
    shift = node.optional_input(2)
    if not out.is_packed(x) and not all(user.op == "conv" for user in node.output.users):
        tensor = out.plain(x)
        for operation, constant in (("MUL", factor), ("ADD", shift)):
            tensor = tensor if constant is None else out.binary(operation, tensor, out.plain(constant))
        out.define(node.output, tensor)
        return
    channels = x.shape[1]
    assert isinstance(channels, int)
    parameters: Table = {"channels": channels}
    for name, constant, default in (("scaleData", factor, 1), ("biasData", shift, 0)):
        if constant is None or is_scalar(constant):
            parameters[name] = np.full(channels, default if constant is None else constant.scalar(), np.float32)
        else:
            parameters[name] = storage_weights(constant)
    out.define(node.output, out.add("Scale", ("Scale", parameters), out.packed(x)), packed=True)
