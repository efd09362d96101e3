"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import reads
from nnferry.ir import Builder, Value

_UNARY = "ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT NEG ROUND RSQRT SIGN SIN SQRT SQUARE"


def _unary(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


for _name in _UNARY.split():
    reads(_name)(_unary(_name.lower()))
reads("Erf", "FlexErf", custom=True)(_unary("erf"))
