"""What a PyTorch program's variables hold while it is read.

Besides these: None, bool, int, float, str, symbolic sizes, tuples, lists and dicts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nnferry.errors import Error, LimitError, UnsupportedError
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import FLOAT32, Builder, DType, Quantization, Sym, Value, require
from nnferry.ops.quantization import integer_range
from nnferry.support.record import Record
from nnferry.support.refusals import Cause, refusal

MAX_ITEMS = 1_000_000


class Number(Record):
    """A Python number that is known only at run time. It promotes as a number does, not as a tensor."""

    value: Value


class Device(Record):
    """Every device is the same to a converted model."""


class Poison(Record):
    """What could not be read. It spreads to all that depends on it, and is refused if an output does."""

    causes: frozenset[Cause]

    @classmethod
    def because(cls, reason: str, node: str) -> Poison:
        return cls(frozenset([(reason, node)]))

    def refusal(self) -> UnsupportedError:
        return refusal("cannot read this PyTorch model", sorted(self.causes))


class HaltError(Error):
    """A refusal that ends the reading. It is wrapped so that no handler turns it into poison."""

    def __init__(self, refusal: UnsupportedError) -> None:
        super().__init__(str(refusal))
        self.refusal = refusal


class Quantized(Record):
    """A tensor of type quint8, qint8 or qint32."""

    integers: Value
    params: Quantization

    def real(self, b: Builder) -> Value:
        return b.dequantize(self.integers, params=self.params)

    def rounding(self, b: Builder, x: Value, scale: float | None = None, zero_point: int | None = None) -> Quantized:
        """x quantised to this tensor's type, and by default with its scale and zero point."""
        dtype, own = self.integers.dtype, self.params
        params = qparams(
            own.scale if scale is None else scale, own.zero_point if zero_point is None else zero_point, dtype
        )
        return Quantized(b.quantize(x, params=params, dtype=dtype), params)


def qparams(scale: Any, zero_point: Any, dtype: DType, axis: int | None = None) -> Quantization:
    """Zero points may be fractions, as those of an embedding's rows are."""
    with np.errstate(over="ignore"):
        scales, zeros = np.asarray(scale, FLOAT32), np.asarray(zero_point)
    require(np.isfinite(scales).all() and (scales > 0).all(), "scales must be positive")
    if zeros.dtype.kind == "f":
        require(np.isfinite(zeros).all(), "zero points must be finite")
        return Quantization(scales, zeros.astype(FLOAT32), axis)
    low, high = integer_range(dtype)
    require(((low <= zeros) & (zeros <= high)).all(), f"zero points must fit {dtype.name}")
    return Quantization(scales, zeros.astype(dtype), axis)


class DynamicList(Record):
    """The only item of a list whose length depends on the data: its tensors, stacked after one spare row.

    The spare row keeps an empty list from being an empty tensor, which runtimes handle badly.
    """

    rows: Value


class Uninitialized:
    """TorchScript's stand-in for a variable on a path that never reads it."""


Content: TypeAlias = "Value | Complex | Quantized | Poison"


@dataclass(eq=False, repr=False, slots=True)
class Storage:
    """Memory of its own, or a view of its parent's. A view's `content` is what it showed when it was made."""

    content: Content
    ordered: bool = True  # its strides surely descend, so memory of its own is contiguous
    parent: Storage | None = None
    derive: Callable[[Builder, Any], Any] | None = None  # from the parent's content to this one's
    seen: Content | None = None  # the parent's content when this was made
    copies_if: str | None = None  # "strided" or "unviewable": when PyTorch makes a copy instead of this view
    made_at: int = -1
    possible_aliases: list[Storage] | None = None  # those that may or may not be the same memory


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    storage: Storage


@dataclass(eq=False, repr=False)
class Instance:
    """An object of a TorchScript class. `state` is what a class with `__setstate__` was saved as."""

    class_name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    state: Any = None
    path: str = ""


class EnumMember(Record):
    class_name: str
    value: Any


class Fields(tuple[Any, ...]):
    """A named tuple."""

    names: tuple[str, ...] = ()


SCALARS = (bool, int, float, Sym, Number)


def number(value: Value) -> Any:
    """The Python number in a tensor of one element, if it is known; else a run-time number of rank 0."""
    known = value.elements()[0]
    return Number(value) if known is None or (isinstance(known, Sym) and value.dtype.kind != "i") else known


def leaves(item: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold, in order."""
    pending = [item]
    for _ in range(MAX_ITEMS):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, list | tuple | dict):
            pending += reversed(item.values() if isinstance(item, dict) else item)
        else:
            yield item
    raise LimitError(f"a list passes the limit of {MAX_ITEMS} items")


def poison_in(item: Any) -> Poison | None:
    found = [leaf for leaf in leaves(item) if isinstance(leaf, Poison)]
    if not found:
        return None
    widest = max(found, key=lambda poison: len(poison.causes))
    others = [poison.causes for poison in found if poison is not widest]
    return Poison(widest.causes.union(*others)) if others else widest
