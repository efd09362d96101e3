"""Checked readings of the inputs and attributes that many operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir import BOOL, Builder, Dim, Value, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.elementwise import INTEGERS, check_operands
from nnferry.ops.movement import size_entries


def numbers(value: Value, what: str) -> list[Any]:
    """The flat contents of an input that must be known when converting."""
    if not value.is_constant:
        raise UnsupportedError(f"{what} computed at run time")
    return value.elements()


def integers(value: Value, what: str) -> list[int]:
    check_operands(INTEGERS, value)
    return numbers(value, what)


def number(value: Value, what: str) -> Any:
    require(value.size == 1, f"{what} must be one number, not {value.type}")
    return numbers(value, what)[0]


def integer(value: Value, what: str) -> int:
    check_operands(INTEGERS, value)
    return int(number(value, what))


def axis_of(value: Value, rank: int) -> int:
    return normalize_axis(integer(value, "an axis"), rank)


def size_of(b: Builder, value: Value) -> Dim | Value:
    """A count as a number or a symbolic size, or failing that as a scalar."""
    check_operands(INTEGERS, value)
    value = b.reshape(value, [])
    known: Dim | None = value.elements()[0]
    return value if known is None else known


def shape_of(b: Builder, shape: Value) -> Value:
    """A shape input, whose length must be known. Old graphs may give a scalar."""
    shape = b.flatten(shape) if shape.rank == 0 else shape
    if shape.rank == 1 and not isinstance(shape.shape[0], int):
        raise UnsupportedError("a tensor whose rank is computed at run time")
    size_entries(shape, "the shape")
    return shape


def truth(b: Builder, x: Value) -> Value:
    """A scalar is true if it is not zero, and any other tensor if it is not empty."""
    return b.cast(x, dtype=BOOL) if x.rank == 0 else b.greater(b.value(x.size), 0)


def check_choice(name: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UnsupportedError(f"{name} {given!r} (nnferry reads {', '.join(choices)})")


def check_rank(x: Value, rank: int, what: str = "the data") -> None:
    if x.rank != rank:
        raise InvalidModelError(f"{what} must have rank {rank}, but is {x.type}")


def channel_axis(data_format: str, rank: int) -> int:
    check_choice(
        "data_format", data_format, ("NDHWC", "NCDHW") if rank == 5 and len(data_format) == 5 else ("NHWC", "NCHW")
    )
    return 1 if data_format.startswith("NC") else rank - 1
