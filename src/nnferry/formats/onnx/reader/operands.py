"""Checks and conversions that many readers apply to their inputs and attributes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.values import RankError
from nnferry.ir import INT64, Builder, Dim, DType, ShapeError, Value, dims, require

_LONGEST_LIST = 1 << 16


def expect_rank(x: Value, rank: int, what: str = "the input") -> None:
    if x.rank != rank:
        raise RankError(f"{what} must have rank {rank}, but is {x.type}")


def expect_rank_from(x: Value, rank: int, what: str = "the input") -> None:
    if x.rank < rank:
        raise RankError(f"{what} must have rank {rank} or more, but is {x.type}")


def expect_floats(*values: Value | None) -> None:
    for value in values:
        if value is not None and not value.is_float:
            raise ShapeError(f"it takes floats, not {value.type}")


def expect_integers(*values: Value | None) -> None:
    for value in values:
        if value is not None and value.dtype.kind not in "iu":
            raise ShapeError(f"it takes integers here, not {value.type}")


def one_of(value: str, known: Collection[str], what: str) -> str:
    if value not in known:
        raise UnsupportedError(f"{what} {value!r} is not one of {', '.join(known)}")
    return value


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise RankError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    normalized = [axis_in(axis, rank) for axis in axes]
    require(len(set(normalized)) == len(axes), f"axes {list(axes)} repeat an axis")
    return normalized


def static_size(size: Dim, what: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{what} must be known when converting; pin the shapes with --input")
    return size


def entries(vector: Value, what: str, count: int | None = None) -> list[Any]:
    """A short list's numbers, with symbolic sizes and None for those that are not constant."""
    length = static_size(vector.size, f"the length of {what}")
    if vector.rank > 1 or length > _LONGEST_LIST:
        raise ShapeError(f"{what} must be a short list, not {vector.type}")
    require(count is None or count == length, f"{what} must have {count} entries, not {length}")
    return vector.elements()


def size_operands(b: Builder, vector: Value, what: str, count: int | None = None) -> list[Any]:
    """An integer list's entries as ints and symbolic sizes, or as int64 scalars where only a run can tell."""
    found = entries(vector, what, count)
    if found:
        expect_integers(vector)
    return [
        b.gather(b.flatten(b.cast(vector, dtype=INT64)), index, axis=0) if entry is None else entry
        for index, entry in enumerate(found)
    ]


def constant_ints(vector: Value, what: str, count: int | None = None) -> list[int]:
    found = entries(vector, what, count)
    if found:
        expect_integers(vector)
    if not all(isinstance(entry, int) for entry in found):
        raise UnsupportedError(f"{what} must be constant")
    return found


def constant_number(value: Value, what: str) -> Any:
    require(not dims.surely_different(value.size, 1), f"{what} must be a single number, not {value.type}")
    if not value.is_constant:
        raise UnsupportedError(f"{what} must be constant")
    return value.scalar()


def constant_int(value: Value, what: str) -> int:
    expect_integers(value)
    return int(constant_number(value, what))


def scalar(b: Builder, value: Value, dtype: DType | None = None) -> Value:
    """Exporters often give a list of one number where a scalar is meant."""
    return b.cast(b.reshape(value, []), dtype=dtype or value.dtype)


def unless_empty(value: Value | None) -> Value | None:
    """An empty tensor is the old way to leave an input out."""
    return None if value is None or value.size == 0 else value


def in_type(number: float, x: Value) -> float:
    """A float attribute as an operand beside x."""
    if x.is_float:
        return number
    if not float(number).is_integer() or (number < 0 and x.dtype.kind != "i") or abs(number) > 127:
        raise UnsupportedError(f"the factor {number:g} cannot be applied to {x.dtype.name} exactly")
    return int(number)
