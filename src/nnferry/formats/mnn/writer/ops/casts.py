"""Casts, and arithmetic on integers and booleans, all of which travel as int32."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.writer.storage_types import is_wide, storage
from nnferry.ir import BOOL, INT32, Builder, DType, Node, Value
from nnferry.passes.adapters import computed_as

EXACT_IN_FLOAT = 2**24

# DIV is not implemented, and on integers MOD takes the divisor's sign.
_OPERATIONS = {
    "add": "ADD", "sub": "SUB", "div": "REALDIV", "floor_div": "FLOORDIV", "mod": "MOD", "bit_and": "BITWISE_AND",
    "bit_or": "BITWISE_OR", "bit_xor": "BITWISE_XOR", "logical_and": "MUL", "logical_or": "MAXIMUM",
    "logical_xor": "NOTEQUAL",
}  # fmt: skip

_OVERFLOWING = (
    "add", "sub", "mul", "div", "floor_div", "neg", "square", "shift_left", "prelu", "matmul", "reduce_sum",
    "reduce_prod", "reduce_mean", "cumsum", "cumprod",
)  # fmt: skip


def _is_integer(node: Node) -> bool:
    return not node.output.is_float


def is_narrow(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 4


@TARGET.rewrites(*_OVERFLOWING)
def wrap_around(b: Builder, node: Node) -> list[Value] | None:
    """The cast back to the narrow type wraps."""
    dtype = node.output.dtype
    return computed_as(b, node, dtype, INT32) if is_narrow(dtype) else None


@TARGET.rewrites("bit_not", "neg")
def beyond_int32(b: Builder, node: Node) -> None:
    dtype = node.output.dtype
    if dtype.kind == "u" and is_wide(dtype):
        raise UnsupportedError(f"{node.op} of {dtype.name}, whose results do not fit int32")


@TARGET.emits("cast")
def cast(out: Emitter, node: Node) -> None:
    (x,), dtype = node.inputs, node.output.dtype
    if dtype == BOOL:  # Cast tests bits, so it finds -0 true
        out.define(node.output, out.binary("NOTEQUAL", out.plain(x), out.array(np.zeros((), x.dtype))))
    elif x.is_float and node.output.is_float:
        out.alias(node.output, x)
    else:
        tensor = out.plain(x)
        if x.is_float or node.output.is_float:
            tensor = out.cast(tensor, storage(x.dtype), storage(dtype))
        out.define(node.output, _wrapped(out, tensor, dtype) if _may_not_fit(x, dtype) else tensor)


def _may_not_fit(x: Value, dtype: DType) -> bool:
    if not is_narrow(dtype) or np.can_cast(x.dtype, dtype):
        return False
    clip, limits = x.made_by("clip"), np.iinfo(dtype)
    return clip is None or clip.attrs["low"] < limits.min or clip.attrs["high"] > limits.max


def _wrapped(out: Emitter, x: Tensor, dtype: DType) -> Tensor:
    mask = out.ints(2 ** (8 * dtype.itemsize) - 1)
    if dtype.kind == "u":
        return out.binary("BITWISE_AND", x, mask)
    lowest = out.ints(np.iinfo(dtype).min)
    return out.binary("ADD", out.binary("BITWISE_AND", out.binary("SUB", x, lowest), mask), lowest)


@TARGET.emits(*_OPERATIONS, when=_is_integer)
def arithmetic(out: Emitter, node: Node) -> None:
    out.define(node.output, out.binary(_OPERATIONS[node.op], *map(out.plain, node.inputs)))


@TARGET.emits("neg", "square", "sign", when=_is_integer)
def function(out: Emitter, node: Node) -> None:
    out.define(node.output, out.unary(node.op.upper(), out.plain(node.input(0))))


@TARGET.emits("logical_not")
def logical_not(out: Emitter, node: Node) -> None:
    out.define(node.output, out.binary("SUB", out.ints(1), out.plain(node.input(0))))


@TARGET.emits("shift_left", "shift_right")
def shift(out: Emitter, node: Node) -> None:
    """The processor takes a count modulo 32, where the IR shifts everything out."""
    x, count = map(out.plain, node.inputs)
    operation, known = "LEFTSHIFT" if node.op == "shift_left" else "RIGHTSHIFT", node.input(1).scalar()
    shifted = out.binary(operation, x, count)
    if known is None or not 0 <= known < 32:
        emptied = out.ints(0) if node.op == "shift_left" else out.binary(operation, x, out.ints(31))
        too_far = out.binary("NOTEQUAL", out.binary("BITWISE_AND", count, out.ints(~31)), out.ints(0))
        shifted = out.add("Select", None, too_far, emptied, shifted)
    out.define(node.output, shifted)


def magnitude(value: Value, depth: int = 6) -> float:
    """A bound on the size of an integer tensor's elements."""
    if value.is_constant:
        array = value.array()
        return max(-int(array.min(initial=0)), int(array.max(initial=0)))
    if value.dtype.itemsize < 4 and not value.is_float:
        return 1 if value.dtype == BOOL else 2 ** (8 * value.dtype.itemsize)
    node = value.made_by("cast", "reshape", "squeeze", "unsqueeze", "transpose", "add", "sub", "mul")
    if node is None or value.is_float or depth == 0:
        return math.inf
    if node.op not in ("add", "sub", "mul"):
        return magnitude(node.input(0), depth - 1)
    bounds = [max(magnitude(operand, depth - 1), 1) for operand in node.inputs]
    return math.prod(bounds) if node.op == "mul" else sum(bounds)


@TARGET.emits("mul", "maximum", "minimum", when=_is_integer)
def through_floats(out: Emitter, node: Node) -> None:
    """On x86 these three kernels round their integers to float32. A reduction over the stacked operands does not."""
    x, y = node.inputs
    bound = magnitude(node.output) if node.op == "mul" else max(magnitude(x), magnitude(y))
    if bound <= EXACT_IN_FLOAT:
        out.define(node.output, out.binary(node.op.upper(), out.plain(x), out.plain(y)))
        return
    stacked = out.add(
        "Pack", ("PackParam", {"dataType": "DT_INT32", "axis": 0}), out.broadcast(x, y), out.broadcast(y, x)
    )
    parameters = {"operation": "PROD" if node.op == "mul" else node.op.upper(), "dim": [0], "dType": "DT_INT32"}
    out.define(node.output, out.add("Reduction", ("ReductionParam", parameters), stacked))
