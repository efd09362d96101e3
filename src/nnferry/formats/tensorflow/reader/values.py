"""What flows along a TensorFlow graph's edges, besides plain tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.composites.tensor_list import Rows
from nnferry.ir import Array, Builder, Dim, DType, Value, dims
from nnferry.support.record import Record

SourceValue: TypeAlias = "Value | Complex | TensorList | Table | Variable | Poison"


class TensorList(Record):
    """A tensor list or a TensorArray.

    The elements' shape is often undeclared, so `rows` is None until something is stored.
    """

    dtype: DType | None  # None for variants, each of which stands for the plain tensor that it wraps
    blank_length: Dim | Value = 0  # the length, while `rows` is None
    rows: Rows | None = None
    element_shape: tuple[Dim | Value | None, ...] | None = None  # as far as it is declared
    grows: bool = False
    is_even: bool = False  # TensorFlow fails unless all that is stored in it has one shape

    @property
    def length(self) -> Dim | Value:
        return self.blank_length if self.rows is None else self.rows.length

    def holding(self, rows: Rows) -> TensorList:
        return self._replace(rows=rows)

    def rows_for(self, b: Builder, element: Iterable[Dim | Value], dtype: DType) -> Rows:
        """The elements, ready to be joined by one of this shape and type."""
        shape = list(element)
        if self.rows is None:
            return Rows.blank(b, dtype, [self.length, *shape])
        stacked = self.rows.padded
        if not self.is_even or self.rows.sizes or stacked.rank != len(shape) + 1:
            return self.rows
        # A loop starts with size 1 on the axes whose size only its body knows.
        sizes = (
            old if dims.surely_different(old, 1) else new for old, new in zip(stacked.shape[1:], shape, strict=True)
        )
        return Rows.even(b.broadcast_to(stacked, [self.length, *sizes]))


class Table(Record, eq=False):
    """A lookup table's contents, in the order of the keys."""

    keys: Array
    values: Array
    is_mutable: bool


class Variable(Record, eq=False, frozen=False):
    """A resource or a reference. `value` is what it holds at the point that the reader has reached."""

    value: Value | Table | Poison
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
