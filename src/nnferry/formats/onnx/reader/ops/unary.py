"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

import math

from nnferry.formats.onnx.reader.operands import expect_floats
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import FLOAT32, Builder, OpName, Value

_UNARY: dict[str, OpName] = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh", "Atan": "atan", "Atanh": "atanh",
    "BitwiseNot": "bit_not", "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh", "Exp": "exp", "Expm1": "expm1",
    "Floor": "floor", "IsNaN": "is_nan", "Log": "log", "Log1p": "log1p", "Neg": "neg", "Not": "logical_not",
    "Reciprocal": "reciprocal", "Round": "round", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt",
    "Tan": "tan",
}  # fmt: skip


@reads(*_UNARY)
def unary(b: Builder, x: Value, *, ctx: NodeContext) -> list[Value]:
    return b.apply(_UNARY[ctx.op_type], x)


@reads("Erf")
def erf(b: Builder, x: Value) -> Value:
    return b.erf(x) if x.is_float else b.cast(b.erf(b.cast(x, dtype=FLOAT32)), dtype=x.dtype)


@reads("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    expect_floats(x)
    if detect_negative and detect_positive:
        return b.is_inf(x)
    if detect_negative or detect_positive:
        return b.logical_and(b.is_inf(x), b.greater(x, 0) if detect_positive else b.less(x, 0))
    return b.greater(x, math.inf)
