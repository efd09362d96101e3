"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.ir import Builder, OpName, Value, require

_BINARY: dict[str, OpName] = {
    "ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div", "FLOOR_DIV": "floor_div", "POW": "pow", "ATAN2": "atan2",
    "EQUAL": "equal", "NOT_EQUAL": "not_equal", "LESS": "less", "LESS_EQUAL": "less_equal", "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal", "LOGICAL_AND": "logical_and", "LOGICAL_OR": "logical_or", "MAXIMUM": "maximum",
    "MINIMUM": "minimum", "FLOOR_MOD": "mod", "STABLEHLO_ADD": "add", "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_MAXIMUM": "maximum", "STABLEHLO_MINIMUM": "minimum",
}  # fmt: skip


def _binary(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, y)[0]

    return read


for _name, _op in _BINARY.items():
    reads(_name)(_binary(_op))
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
