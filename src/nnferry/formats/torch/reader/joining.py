"""Join what a variable holds on two paths into a template, whose slots are the parts that differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnferry.formats.torch.reader.heap import Cell
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.promotion import as_type, result_type
from nnferry.formats.torch.reader.values import (
    SCALARS,
    DynamicList,
    Fields,
    Number,
    Poison,
    Quantized,
    Tensor,
    Uninitialized,
    number,
)
from nnferry.ir import Builder, Quantization, Sym, TensorType, Value
from nnferry.ops.movement import stack

_DIFFERS = "a variable's kind, rank, type or scale depends on the path taken at run time"


@dataclass(eq=False, repr=False)
class _Leaf:
    """A tensor, a storage's content or a dynamic list, as it was at the end of a path."""

    kind: type
    value: Value
    origin: Any
    params: Quantization | None = None  # of a quantised tensor, whose integers `value` holds


@dataclass(eq=False, repr=False)
class _Group:
    """A tuple, list or dict as it was at the end of a path. In a template, `origin` is None once it varies."""

    like: Any
    items: list[Any]
    origin: Any


@dataclass(eq=False, repr=False)
class _Slot:
    kind: type  # Tensor, Value, DynamicList or Number
    type: TensorType  # of one row, for a dynamic list
    params: Quantization | None = None
    origins: list[Tensor] = field(default_factory=list)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, _Leaf | _Group):
        kept = type(other) is type(one) and one.origin is not None and one.origin is other.origin
        return bool(kept)
    return one is other or (type(one) is type(other) and bool(one == other) and not isinstance(one, _Slot))


def _slot_for(item: Any) -> _Slot | None:
    if isinstance(item, _Leaf):
        type = item.value.type
        return _Slot(item.kind, type.with_shape(type.shape[1:]) if item.kind is DynamicList else type, item.params)
    if isinstance(item, SCALARS):
        return _Slot(Number, TensorType(result_type(item), ()))
    return item if isinstance(item, _Slot) else None


def _rows(item: Any) -> list[TensorType] | None:
    """The types of the rows, if this can be a dynamic list."""
    slot = _slot_for(item)
    if slot is not None:
        return [slot.type] if slot.kind is DynamicList else None
    if not isinstance(item, _Group) or not isinstance(item.like, list):
        return None
    slots = [_slot_for(child) for child in item.items]
    types = [slot.type for slot in slots if slot is not None and slot.kind is Tensor and slot.params is None]
    return types if len(types) == len(slots) else None


class Joiner:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._refused = interpreter.refuse(_DIFFERS)

    def freeze(self, cell: Cell) -> Any:
        return self._freeze(cell.get())

    def _freeze(self, item: Any) -> Any:
        self._interpreter.step()
        if isinstance(item, Tensor | Value | Quantized):
            content = self._interpreter.read(item)
            kind = Tensor if isinstance(item, Tensor) else Value
            if isinstance(content, Quantized):
                return _Leaf(kind, content.integers, item, content.params)
            if isinstance(content, Value):
                return _Leaf(kind, content, item)
            return content if isinstance(content, Poison) else item
        if isinstance(item, list) and len(item) == 1 and isinstance(item[0], DynamicList):
            return _Leaf(DynamicList, item[0].rows, item)
        if isinstance(item, list | tuple | dict):
            return _Group(item, list(map(self._freeze, item.values() if isinstance(item, dict) else item)), item)
        return item

    def widen(self, template: Any, item: Any) -> Any:
        """A template that covers both; the given one itself if it does already."""
        if isinstance(template, Poison) or _same(template, item):
            return template
        if isinstance(item, Poison):
            return item
        if isinstance(template, Uninitialized) or isinstance(item, Uninitialized):
            return self._loosen(item if isinstance(template, Uninitialized) else template)
        if isinstance(template, _Group) and isinstance(item, _Group) and _alike(template, item):
            items = list(map(self.widen, template.items, item.items))
            stable = template.origin is None and all(a is b for a, b in zip(items, template.items, strict=True))
            return template if stable else _Group(template.like, items, None)
        slot, other = _slot_for(template), _slot_for(item)
        if slot is not None and other is not None and slot.kind is other.kind is not DynamicList:
            fits = slot.type.dtype == other.type.dtype and len(slot.type.shape) == len(other.type.shape)
            return slot if fits and slot.params == other.params else self._refused
        rows, others = _rows(template), _rows(item)
        if rows is not None and others is not None and len({*rows, *others}) == 1:
            return slot or _Slot(DynamicList, (rows or others)[0])
        return self._refused

    def _loosen(self, item: Any) -> Any:
        """Slots for all that exists on one path only."""
        if isinstance(item, _Group):
            items = list(map(self._loosen, item.items))
            stable = item.origin is None and all(a is b for a, b in zip(items, item.items, strict=True))
            return item if stable else _Group(item.like, items, None)
        return _slot_for(item) if isinstance(item, _Leaf | Number | Sym) else item

    def extract(self, b: Builder, templates: Sequence[Any], items: Sequence[Any]) -> list[Value]:
        """The values that fill the slots on one path."""
        values = []
        for template, item in zip(templates, items, strict=True):
            if isinstance(template, _Slot):
                values.append(self._slot_value(b, template, item))
            elif isinstance(template, _Group) and template.origin is None:
                children = item.items if isinstance(item, _Group) else [item] * len(template.items)
                values += self.extract(b, template.items, children)
        return values

    def _slot_value(self, b: Builder, slot: _Slot, item: Any) -> Value:
        if isinstance(item, _Leaf):
            if item.kind is Tensor:
                slot.origins.append(item.origin)
            return item.value
        if isinstance(item, SCALARS):
            return as_type(b, item, slot.type.dtype)
        zero = as_type(b, 0, slot.type.dtype)
        if slot.kind is not DynamicList:
            return b.broadcast_to(zero, [size if isinstance(size, int) else 1 for size in slot.type.shape])
        rows = [child.value for child in item.items] if isinstance(item, _Group) else []
        return stack(b, [b.broadcast_to(zero, list(slot.type.shape)), *rows], 0)

    def restore(self, templates: dict[Cell, Any], values: Sequence[Value]) -> None:
        """Set each cell to its template, with the slots filled from the values."""
        remaining = iter(values)
        for cell, template in templates.items():
            self._interpreter.heap.put(cell.owner, cell.key, self._fill(template, remaining))

    def _fill(self, template: Any, values: Iterator[Value]) -> Any:
        heap = self._interpreter.heap
        if isinstance(template, _Leaf | _Group) and template.origin is not None:
            return template.origin
        if isinstance(template, _Group):
            return heap.new(_rebuilt(template.like, [self._fill(item, values) for item in template.items]))
        if not isinstance(template, _Slot):
            return template
        value = next(values)
        content = value if template.params is None else Quantized(value, template.params)
        if template.kind is Tensor:
            tensor = heap.tensor(content, all(origin.storage.ordered for origin in template.origins))
            for origin in template.origins:
                heap.may_alias(tensor.storage, origin.storage)
            return tensor
        if template.kind is DynamicList:
            return heap.new([DynamicList(value)])
        return content if template.kind is Value else number(value)


def _alike(one: _Group, other: _Group) -> bool:
    if isinstance(one.like, dict) or isinstance(other.like, dict):
        return type(one.like) is type(other.like) and list(one.like) == list(other.like)
    return isinstance(one.like, list) == isinstance(other.like, list) and len(one.items) == len(other.items)


def _rebuilt(like: Any, items: list[Any]) -> Any:
    if isinstance(like, dict):
        return dict(zip(like, items, strict=True))
    rebuilt = type(like)(items)
    if isinstance(like, Fields):
        rebuilt.names = like.names
    return rebuilt
