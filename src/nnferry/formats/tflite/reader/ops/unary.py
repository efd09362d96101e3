"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import reads
from nnferry.ir import Builder, OpName, Value

_UNARY: dict[str, OpName] = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "EXP": "exp", "FLOOR": "floor", "LOG": "log",
    "LOGICAL_NOT": "logical_not", "NEG": "neg", "ROUND": "round", "RSQRT": "rsqrt", "SIGN": "sign", "SIN": "sin",
    "SQRT": "sqrt", "SQUARE": "square",
}  # fmt: skip


def _unary(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


for _name, _op in _UNARY.items():
    reads(_name)(_unary(_op))
reads("Erf", "FlexErf", custom=True)(_unary("erf"))
