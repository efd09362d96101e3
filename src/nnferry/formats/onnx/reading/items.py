"""What a name in an ONNX graph can stand for. Only tensors reach the IR; the rest dissolve while reading."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from nnferry.formats.onnx.reading.elements import NarrowType
from nnferry.ir import DType, ShapeError, Value


@dataclass(frozen=True)
class Narrow:
    """A tensor of a narrow type, held in that type's carrier."""

    value: Value
    type: NarrowType


@dataclass(frozen=True)
class TensorList:
    """A sequence whose length is known."""

    tensors: tuple[Value, ...]


@dataclass(frozen=True)
class Stacked:
    """A sequence of any length whose tensors have one shape: the slices of a tensor along its first axis."""

    value: Value


@dataclass(frozen=True)
class Appended:
    """A sequence inside a loop that only appends to it: what this iteration has added."""

    origin: int  # which of the loop's variables it is
    tensors: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Absent:
    """An empty optional. One that holds something is just that thing."""


Tensor: TypeAlias = "Value | Narrow"
AnySequence: TypeAlias = "TensorList | Stacked | Appended"
Item: TypeAlias = "Tensor | AnySequence | Absent"


class RankError(ShapeError):
    """ONNX itself forbids this rank here, so no run of the source gets past the node."""


def carrier_of(tensor: Tensor) -> Value:
    return tensor.value if isinstance(tensor, Narrow) else tensor


def type_of(tensor: Tensor) -> DType | NarrowType:
    return tensor.type if isinstance(tensor, Narrow) else tensor.dtype


def typed_as(value: Value, type: DType | NarrowType) -> Tensor:
    return Narrow(value, type) if isinstance(type, NarrowType) else value
