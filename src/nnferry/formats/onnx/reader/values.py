"""What a name in an ONNX graph can stand for. Only tensors reach the IR; the rest dissolve while reading."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from nnferry.formats.onnx.reader.elements import NarrowType
from nnferry.ir import DType, ShapeError, Value, constant
from nnferry.support.record import Record

_BLANK = constant(0)


class Narrow(Record):
    """A tensor of a narrow type, stored in a wider one."""

    value: Value
    type: NarrowType


class TensorList(Record):
    """A sequence whose length is known."""

    tensors: tuple[Value, ...]


class Stacked(Record):
    """A sequence of any length whose tensors have one shape: the slices of a tensor along its first axis."""

    value: Value


class Appended(Record):
    """A sequence inside a loop that only appends to it: what this iteration has added."""

    origin: int  # which of the loop's variables it is
    tensors: tuple[Value, ...] = ()


class Absent(Record):
    """An empty optional. One that holds something is just that thing."""


Tensor: TypeAlias = "Value | Narrow"
AnySequence: TypeAlias = "TensorList | Stacked | Appended"
SourceValue: TypeAlias = "Tensor | AnySequence | Absent"


class RankError(ShapeError):
    """ONNX itself forbids this rank here, so no run of the source gets past the node."""


def stored_value(tensor: Tensor) -> Value:
    return tensor.value if isinstance(tensor, Narrow) else tensor


def type_of(tensor: Tensor) -> DType | NarrowType:
    return tensor.type if isinstance(tensor, Narrow) else tensor.dtype


def typed_as(value: Value, type: DType | NarrowType) -> Tensor:
    return Narrow(value, type) if isinstance(type, NarrowType) else value


def tensors_in(items: Sequence[SourceValue]) -> list[Value]:
    tensors: list[Value] = []
    for item in items:
        if isinstance(item, TensorList | Appended):
            tensors += item.tensors
        elif not isinstance(item, Absent):
            tensors.append(item if isinstance(item, Value) else item.value)
    return tensors


def structure_of(items: Sequence[SourceValue]) -> list[SourceValue]:
    """Equal for two lists if one's tensors can stand in for the other's."""
    return with_tensors(items, [_BLANK] * len(tensors_in(items)))


def with_tensors(items: Sequence[SourceValue], tensors: Sequence[Value]) -> list[SourceValue]:
    """The inverse of `tensors_in`."""
    supply = iter(tensors)

    def refill(item: SourceValue) -> SourceValue:
        if isinstance(item, TensorList | Appended):
            return item._replace(tensors=tuple(next(supply) for _ in item.tensors))
        if isinstance(item, Narrow | Stacked):
            return item._replace(value=next(supply))
        return item if isinstance(item, Absent) else next(supply)

    return list(map(refill, items))
