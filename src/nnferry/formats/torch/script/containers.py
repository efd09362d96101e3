"""TorchScript's operators on lists, dicts, tuples and strings. They see tensors as objects, not as contents."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.aten.promotion import promote
from nnferry.formats.torch.control import RaisedError
from nnferry.formats.torch.machine import Machine
from nnferry.formats.torch.overloads import Size, Table
from nnferry.formats.torch.values import (
    MAX_ITEMS,
    SCALARS,
    Device,
    EnumMember,
    LimitError,
    Number,
    Opaque,
    Pile,
    Place,
    Tensor,
    number,
    opaque_in,
)
from nnferry.ir import INT64, Builder, Sym, Value
from nnferry.ops.gathering import wrap_indices
from nnferry.ops.movement import stack

List: TypeAlias = "list[Any]"
Items: TypeAlias = "list[Any]"  # a list of known length
Entries: TypeAlias = "dict[Any, Any]"
containers = Table()


def raised(m: Machine, message: object) -> RaisedError:
    return RaisedError(f"{m.b.source}: the model raises an error for these inputs: {str(message)[:300]}")


def _position(m: Machine, items: Items | tuple[Any, ...], index: int) -> int:
    if not -len(items) <= index < len(items):
        raise raised(m, f"index {index} is out of range for {len(items)} items")
    return index


def _key(key: Any) -> Any:
    if not isinstance(key, str | int | float | Tensor):
        raise UnsupportedError("a dict's keys must be constant")
    return key


def _bounded(length: int) -> None:
    if length > MAX_ITEMS:
        raise UnsupportedError(f"the result passes the limit of {MAX_ITEMS} items")


@containers("RaiseException")
def raise_exception(m: Machine, message: Any = "", kind: Any = None) -> None:
    raise raised(m, message if isinstance(message, str) else "an exception")


@containers("__is__")
def is_same(m: Machine, x: Any, y: Any) -> Any:
    return opaque_in([item for item in (x, y) if isinstance(item, Opaque)]) or x is y


@containers("__isnot__")
def is_other(m: Machine, x: Any, y: Any) -> Any:
    return m.call("__not__", [is_same(m, x, y)])


@containers("wait", "unchecked_unwrap_optional", "_unwrap_optional", "awaitable_wait")
def itself(m: Machine, x: Any) -> Any:
    return x


@containers("len")
def length(m: Machine, items: Items | Entries | str | tuple[Any, ...]) -> int:
    return len(items)


@containers("len")
def pile_length(m: Machine, pile: Pile) -> Any:
    return pile.rows.shape[0] - 1


@containers("Bool")
def is_filled(m: Machine, items: Items | Entries | str) -> bool:
    return bool(items)


@containers("__getitem__", "select", "TupleIndex")
def item_at(m: Machine, items: Items | tuple[Any, ...] | str, index: Size) -> Any:
    if isinstance(index, int):
        return items[_position(m, list(items) if isinstance(items, str) else items, index)]
    contents = m.read(items)
    if isinstance(contents, list) and contents and all(isinstance(item, SCALARS) for item in contents):
        return number(_row(m, stack(m.b, promote(m.b, *contents), 0), index, 0))
    if items and all(isinstance(item, Value) and item.type == contents[0].type for item in contents):
        picked = m.heap.tensor(_row(m, stack(m.b, contents, 0), index, 0))
        for item in items:
            assert isinstance(item, Tensor)
            m.heap.doubt(picked.place, item.place)
        return picked
    raise UnsupportedError("a list can be indexed at run time only if it holds numbers, or tensors of one shape")


@containers("__getitem__", "select")
def pile_item(m: Machine, pile: Pile, index: Size) -> Tensor:
    def refuse_writes(b: Builder, rows: Value) -> Value:
        raise LimitError(f"{m.b.source}: cannot write into an item of a list whose length depends on the data")

    return m.heap.view(Place(pile.rows), pile.rows, _row(m, pile.rows, index, 1), refuse_writes, True, None)


def _row(m: Machine, rows: Value, index: Size, spare: int) -> Value:
    position = wrap_indices(m.b, m.b.value(index, INT64), rows.shape[0] - spare)
    return m.b.gather(rows, m.b.add(position, spare) if spare else position, axis=0)


@containers("__getitem__")
def entry(m: Machine, entries: Entries, key: Any) -> Any:
    if _key(key) not in entries:
        raise raised(m, f"KeyError: {key}")
    return entries[key]


@containers("get")
def entry_or(m: Machine, entries: Entries, key: Any, default: Any = None) -> Any:
    return entries.get(_key(key), default)


@containers("_set_item")
def set_item(m: Machine, items: Items, index: int, item: Any) -> Items:
    m.heap.touch(items)
    items[_position(m, items, index)] = item
    return items


@containers("_set_item")
def set_entry(m: Machine, entries: Entries, key: Any, item: Any) -> None:
    m.heap.put(entries, _key(key), item)


@containers("update")
def update(m: Machine, entries: Entries, others: Entries) -> None:
    for key, item in list(others.items()):
        m.heap.put(entries, key, item)


@containers("pop", "Delete")
def pop_item(m: Machine, items: Items, index: int = -1) -> Any:
    m.heap.touch(items)
    return items.pop(_position(m, items, index))


@containers("pop", "Delete")
def pop_entry(m: Machine, entries: Entries, key: Any) -> Any:
    item = entry(m, entries, key)
    m.heap.touch(entries, key)
    del entries[key]
    return item


@containers("append")
def append(m: Machine, items: List, item: Any) -> Items:
    return extend(m, items, [item])


@containers("extend", "add_")
def extend(m: Machine, items: List, more: Items) -> Items:
    _bounded(len(items) + len(more))
    m.heap.touch(items)
    if not items or not isinstance(items[0], Pile):
        items += more
        return items
    rows, contents = items[0].rows, m.read(more)
    if not all(isinstance(new, Value) and (new.dtype, new.shape) == (rows.dtype, rows.shape[1:]) for new in contents):
        items[0] = opaque_in(contents) or m.refuse("a list that grows at run time must hold tensors of one shape")
    elif contents:
        items[0] = Pile(m.b.concat(rows, stack(m.b, contents, 0), axis=0))
    return items


@containers("insert")
def insert(m: Machine, items: Items, index: int, item: Any) -> None:
    m.heap.touch(items)
    items.insert(index, item)


@containers("clear")
def clear(m: Machine, items: Items) -> None:
    m.heap.put(items, None, [])


@containers("reverse")
def reverse(m: Machine, items: Items) -> None:
    m.heap.put(items, None, items[::-1])


@containers("list", "copy")
def copy(m: Machine, items: Items | str) -> Items:
    return list(items)


@containers("dict", "copy")
def copy_entries(m: Machine, pairs: Items | Entries | tuple[Any, ...] = ()) -> Entries:
    if not isinstance(pairs, dict) and not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise UnsupportedError("a dict is made from pairs")
    return dict(pairs) if isinstance(pairs, dict) else {_key(key): item for key, item in pairs}


@containers("keys")
def keys(m: Machine, entries: Entries) -> Items:
    return list(entries)


@containers("values")
def values(m: Machine, entries: Entries) -> Items:
    return list(entries.values())


@containers("items")
def pairs(m: Machine, entries: Entries) -> Items:
    return list(entries.items())


@containers("add")
def join_lists(m: Machine, x: Items, y: Items) -> Items:
    _bounded(len(x) + len(y))
    return x + y


@containers("add")
def join_strings(m: Machine, x: str, y: str) -> str:
    _bounded(len(x) + len(y))
    return x + y


@containers("mul")
def repeat_items(m: Machine, items: Items | str, count: int) -> Any:
    _bounded(len(items) * count)
    return items * count


@containers("mul")
def repeat_items_reversed(m: Machine, count: int, items: Items) -> Any:
    return repeat_items(m, items, count)


@containers("slice")
def part(m: Machine, items: Items | str, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    if step == 0:
        raise raised(m, "a slice's step cannot be 0")
    return items[start:end:step]


def _all(m: Machine, name: str, flags: list[Any], neutral: bool) -> Any:
    """`and` or `or` over truths, some of which may be known only at run time."""
    if any(flag is (not neutral) for flag in flags):
        return not neutral
    unknown = [flag for flag in flags if flag is not neutral]
    return functools.reduce(lambda x, y: m.call(name, [x, y]), unknown) if unknown else neutral


def _equal(m: Machine, x: Any, y: Any) -> Any:
    if isinstance(x, list | tuple) and isinstance(y, list | tuple):
        return len(x) == len(y) and _all(m, "__and__", [_equal(m, *pair) for pair in zip(x, y, strict=True)], True)
    if any(isinstance(item, Sym | Number | Tensor | Opaque | Pile) for item in (x, y)):
        return m.call("Bool", [m.call("eq", [x, y])])
    return bool(x == y)


@containers("eq")
def equal(m: Machine, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return _equal(m, x, y)


@containers("ne")
def unequal(m: Machine, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return m.call("__not__", [_equal(m, x, y)])


@containers("__contains__")
def contains(m: Machine, items: Items | Entries, wanted: Any) -> Any:
    return _all(m, "__or__", [_equal(m, item, wanted) for item in items], False)


@containers("__contains__")
def contains_text(m: Machine, text: str, wanted: str) -> bool:
    return wanted in text


@containers("index")
def position_of(m: Machine, items: Items, wanted: str | int) -> int:
    if not all(isinstance(item, str | int) for item in items) or wanted not in items:
        raise UnsupportedError("the item is not surely in the list")
    return items.index(wanted)


@containers("any")
def any_true(m: Machine, items: Items) -> Any:
    return _all(m, "__or__", [m.call("Bool", [item]) for item in items], False)


@containers("all")
def all_true(m: Machine, items: Items) -> Any:
    return _all(m, "__and__", [m.call("Bool", [item]) for item in items], True)


def _fold(name: str, m: Machine, items: Items) -> Any:
    if not items:
        raise raised(m, f"{name} of an empty list")
    return functools.reduce(lambda x, y: m.call(name, [x, y]), items)


@containers("min")
def least(m: Machine, items: Items) -> Any:
    return _fold("min", m, items)


@containers("max")
def greatest(m: Machine, items: Items) -> Any:
    return _fold("max", m, items)


@containers("sum")
def total(m: Machine, items: Items) -> Any:
    return _fold("add", m, [0, *items])


@containers("sorted")
def in_order(m: Machine, items: Items) -> Items:
    if not all(isinstance(item, int | float) for item in items) and not all(isinstance(item, str) for item in items):
        raise UnsupportedError("only constants can be sorted")
    return sorted(items)


@containers("__range_length")
def range_length(m: Machine, start: Any, stop: Any, step: int) -> Any:
    span = m.call("sub", [stop, start] if step > 0 else [start, stop])
    return m.call("max", [m.call("floordiv", [m.call("add", [span, abs(step) - 1]), abs(step)]), 0])


@containers("__derive_index")
def range_item(m: Machine, index: Any, start: Any, step: Any) -> Any:
    return m.call("add", [start, m.call("mul", [index, step])])


@containers("device")
def device(m: Machine, of: Tensor | str | None = None, index: int | None = None) -> Device:
    return Device()


@containers("type")
def device_type(m: Machine, device: Device) -> str:
    return "cpu"


@containers("lower")
def lower(m: Machine, text: str) -> str:
    return text.lower()


@containers("startswith")
def starts_with(m: Machine, text: str, start: str) -> bool:
    return text.startswith(start)


@containers("endswith")
def ends_with(m: Machine, text: str, end: str) -> bool:
    return text.endswith(end)


def formatted(template: Any, *items: Any) -> str:
    """Run-time values stand as `?`: the text serves messages."""

    def text(item: Any) -> str:
        if isinstance(item, list | tuple) and len(item) <= 16 and all(isinstance(size, int | Sym) for size in item):
            return str(item)
        return str(item)[:1000] if item is None or isinstance(item, str | int | float | Sym) else "?"

    first, *pieces = str(template).split("{}")
    return first + "".join(text(item) + piece for item, piece in zip(items, pieces, strict=False))
