"""What an MNN tensor holds: a value, or an array of values."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.ir import FLOAT32, INT8, INT32, UINT8, Builder, Dim, DType, Value
from nnferry.ops.movement import stack
from nnferry.support.record import Record

_STORAGE_TYPES = {
    "DT_FLOAT": FLOAT32, "DT_DOUBLE": FLOAT32, "DT_HALF": FLOAT32, "DT_BFLOAT16": FLOAT32,
    "DT_INT32": INT32, "DT_INT64": INT32, "DT_BOOL": INT32, "DT_QINT32": INT32,
    "DT_INT8": INT8, "DT_QINT8": INT8, "DT_UINT8": UINT8, "DT_QUINT8": UINT8,
}  # fmt: skip


def storage_type(name: str) -> DType:
    """The type in which the runtime holds a declared one."""
    if name not in _STORAGE_TYPES:
        raise UnsupportedError(f"tensors of type {name}")
    return _STORAGE_TYPES[name]


class TensorArray(Record):
    """Elements are kept apart while their positions are known, and stacked in `rows` once they are not."""

    size: Dim | Value
    grows: bool
    elements: tuple[Value | None, ...] | None = None  # None for each that is unwritten
    rows: Value | None = None
    is_even: bool = False  # the file declares that all the elements have one shape

    def holding(self, rows: Value) -> TensorArray:
        return TensorArray(rows.shape[0], self.grows, rows=rows, is_even=self.is_even)

    def listing(self, elements: list[Value | None]) -> TensorArray:
        return self._replace(size=len(elements), elements=tuple(elements), rows=None)

    @property
    def sample(self) -> Value | None:
        return next(filter(None, self.elements or ()), None)

    @property
    def is_blank(self) -> bool:
        return self.rows is None and self.sample is None

    def stacked(self, b: Builder, like: Value | None = None) -> Value:
        """Unwritten elements are zeros. `like` is a stack that shows their type, in case none is written."""
        shapes = {x.shape for x in self.elements or () if x} | {x.shape[1:] for x in (self.rows, like) if x}
        if len(shapes) > 1 and not self.is_even:
            raise UnsupportedError(
                "a tensor array whose elements may differ in shape, in a loop or at a computed index"
            )
        if self.rows is not None:
            return self.rows
        if (sample := self.sample) is not None:
            zeros = b.broadcast_to(b.value(0, sample.dtype), sample.shape)
            return stack(b, [element or zeros for element in self.elements or ()], 0)
        if like is None:
            raise UnsupportedError("reading a tensor array that was never written")
        return b.broadcast_to(b.value(0, like.dtype), [self.size, *like.shape[1:]])


SourceValue: TypeAlias = "Value | TensorArray"


class Tagged(NamedTuple):
    """An item and its layout tag. A packed tensor's value has its logical shape, which is NCHW's."""

    item: SourceValue
    layout: str


def as_value(item: SourceValue, what: str) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(f"{what} is a tensor array")
    return item
