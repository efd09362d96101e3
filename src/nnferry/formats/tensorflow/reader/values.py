"""What flows along a TensorFlow graph's edges, besides plain tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import Builder, Dim, DType, Value, dims
from nnferry.support.record import Record

SourceValue: TypeAlias = "Value | Complex | TensorList | Variable | Poison"


class TensorList(Record):
    """A tensor list or a TensorArray, as one tensor whose first axis counts the elements.

    The elements' shape is often undeclared, so `items` is None until something is stored.
    """

    dtype: DType
    blank_length: Dim | Value = 0  # the length, while `items` is None
    items: Value | None = None
    element_shape: tuple[Dim | Value | None, ...] | None = None  # as far as it is declared
    grows: bool = False

    @property
    def length(self) -> Dim | Value:
        return self.blank_length if self.items is None else self.items.shape[0]

    def holding(self, items: Value) -> TensorList:
        return self._replace(items=items)

    def items_for(self, b: Builder, element: Iterable[Dim | Value]) -> Value:
        """The elements, which have this shape. Those never stored are zeros."""
        shape = list(element)
        if self.items is None:
            return b.broadcast_to(b.value(0, self.dtype), [self.length, *shape])
        if self.items.rank != len(shape) + 1:
            return self.items
        # A loop starts with size 1 on the axes whose size only its body knows.
        sizes = zip(self.items.shape[1:], shape, strict=True)
        return b.broadcast_to(self.items, [self.length, *(old if _is_settled(old) else new for old, new in sizes)])


def _is_settled(size: Dim) -> bool:
    return dims.surely_different(size, 1)


class Variable(Record, eq=False, frozen=False):
    """A resource or a reference. `value` is what it holds at the point that the reader has reached."""

    value: Value | Poison
    is_reference: bool  # TensorFlow 1's kind, which any operator may read directly
    is_state: bool  # it is an input and an output of the converted model
    is_assigned: bool = False


class Poison(Record, eq=False):
    """Stands for a result that cannot be converted. It is an error only if a wanted output depends on it."""

    causes: tuple[Poison, ...] = ()
    reason: str | None = None  # None where the operator itself is fine
    node: SourceNode | None = None


def poisons_in(data: Iterable[SourceValue | None]) -> tuple[Poison, ...]:
    contents = (item.value if isinstance(item, Variable) else item for item in data)
    return tuple(item for item in contents if isinstance(item, Poison))
