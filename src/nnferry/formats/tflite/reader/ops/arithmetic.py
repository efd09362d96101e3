"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.ir import Builder, Value, require

_BINARY = """ADD SUB MUL DIV FLOOR_DIV POW ATAN2 EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND
    LOGICAL_OR MAXIMUM MINIMUM"""
_STABLEHLO = {"ADD": "add", "MULTIPLY": "mul", "MAXIMUM": "maximum", "MINIMUM": "minimum"}


def _binary(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, y)[0]

    return read


for _name in _BINARY.split():
    reads(_name)(_binary(_name.lower()))
for _name, _op in _STABLEHLO.items():
    reads(f"STABLEHLO_{_name}")(_binary(_op))
reads("FLOOR_MOD")(_binary("mod"))
reads("BITWISE_XOR", numbers="raw")(_binary("bit_xor"))


@reads("RIGHT_SHIFT", numbers="raw")
def right_shift(b: Builder, x: Value, places: Value) -> Value:
    require(places.dtype.kind in "iu", f"it cannot shift by {places.type}")
    return b.shift_right(x, b.minimum(b.maximum(places, 0), 8 * x.dtype.itemsize - 1))


@reads("SQUARED_DIFFERENCE")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return b.square(b.sub(x, y))


@reads("ADD_N")
def add_n(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@reads("SELECT")
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return forms.select(b, condition, x, y)


@reads("SELECT_V2")
def select_v2(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)
