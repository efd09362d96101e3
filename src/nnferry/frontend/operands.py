"""Checks of operands, and checked readings of the axes, sizes and shapes that sources give as tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Dim, ShapeError, Value, require
from nnferry.ir.types import normalize_axis, same_size
from nnferry.ops.elementwise import INTEGERS, check_operands
from nnferry.ops.movement import size_entries


def require_at(b: Builder, condition: object, reason: str) -> None:
    """As `require`, with an error that names the source's node."""
    if not condition:
        raise ShapeError(reason).at(b.source)


def same_size_at(b: Builder, one: Dim, other: Dim, what: str) -> Dim:
    """As `same_size`, with an error that names the source's node."""
    try:
        return same_size(one, other, what)
    except ShapeError as error:
        raise error.at(b.source) from None


def are_static(sizes: Sequence[object]) -> TypeGuard[Sequence[int]]:
    return all(isinstance(size, int) for size in sizes)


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


def axes_of(value: Value, rank: int) -> list[int]:
    return sorted({normalize_axis(axis, rank) for axis in integers(value, "axes")})


def scalar(b: Builder, value: Value) -> Value:
    return b.reshape(value, [])


def size_of(b: Builder, value: Value) -> Dim | Value:
    """A count as a number or a symbolic size, or failing that as a scalar."""
    check_operands(INTEGERS, value)
    value = scalar(b, value)
    known: Dim | None = value.elements()[0]
    return value if known is None else known


def shape_of(shape: Value) -> Value:
    """A shape, whose length must be known."""
    if shape.rank == 1 and not isinstance(shape.shape[0], int):
        raise UnsupportedError("a tensor whose rank is computed at run time")
    size_entries(shape, "the shape")
    return shape


def check_rank(x: Value, rank: int, what: str = "the data") -> None:
    require(x.rank == rank, f"{what} must have rank {rank}, not {x.type}")


def check_choice(name: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UnsupportedError(f"{name} {given!r} (nnferry reads {', '.join(choices)})")
