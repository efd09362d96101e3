"""TorchScript's operators on lists, tuples and dicts, with their overloads for strings."""

from __future__ import annotations

from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.overloads import Size
from nnferry.formats.torch.reader.promotion import promote
from nnferry.formats.torch.reader.script.table import Entries, Items, List, builtin, check_length, raised
from nnferry.formats.torch.reader.values import SCALARS, DynamicList, HaltError, Storage, Tensor, number, poison_in
from nnferry.ir import INT64, Builder, Value
from nnferry.ops.indexing import wrap_indices
from nnferry.ops.movement import stack


def _position(interpreter: Interpreter, items: Items | tuple[Any, ...], index: int) -> int:
    if not -len(items) <= index < len(items):
        raise raised(interpreter, f"index {index} is out of range for {len(items)} items")
    return index


def _key(key: Any) -> Any:
    if not isinstance(key, str | int | float | Tensor):
        raise UnsupportedError("a dict's keys must be constant")
    return key


@builtin("len")
def length(interpreter: Interpreter, items: Items | Entries | str | tuple[Any, ...]) -> int:
    return len(items)


@builtin("len")
def dynamic_list_length(interpreter: Interpreter, dynamic_list: DynamicList) -> Any:
    return dynamic_list.rows.shape[0] - 1


@builtin("Bool")
def is_filled(interpreter: Interpreter, items: Items | Entries | str) -> bool:
    return bool(items)


@builtin("__getitem__", "select", "TupleIndex")
def item_at(interpreter: Interpreter, items: Items | tuple[Any, ...] | str, index: Size) -> Any:
    if isinstance(index, int):
        return items[_position(interpreter, list(items) if isinstance(items, str) else items, index)]
    contents = interpreter.read(items)
    if isinstance(contents, list) and contents and all(isinstance(item, SCALARS) for item in contents):
        return number(_row(interpreter, stack(interpreter.b, promote(interpreter.b, *contents), 0), index, 0))
    if items and all(isinstance(item, Value) and item.type == contents[0].type for item in contents):
        picked = interpreter.heap.tensor(_row(interpreter, stack(interpreter.b, contents, 0), index, 0))
        for item in items:
            assert isinstance(item, Tensor)
            interpreter.heap.may_alias(picked.storage, item.storage)
        return picked
    raise UnsupportedError("a list can be indexed at run time only if it holds numbers, or tensors of one shape")


@builtin("__getitem__", "select")
def dynamic_list_item(interpreter: Interpreter, dynamic_list: DynamicList, index: Size) -> Tensor:
    def refuse_writes(b: Builder, rows: Value) -> Value:
        raise HaltError(
            interpreter.refuse("cannot write into an item of a list whose length depends on the data").refusal()
        )

    rows = dynamic_list.rows
    return interpreter.heap.view(
        Storage(rows), rows, _row(interpreter, rows, index, spare=1), refuse_writes, True, None
    )


def _row(interpreter: Interpreter, rows: Value, index: Size, spare: int) -> Value:
    """`spare` rows at the start are fillers, not items."""
    position = wrap_indices(interpreter.b, interpreter.b.value(index, INT64), rows.shape[0] - spare)
    return interpreter.b.gather(rows, interpreter.b.add(position, spare) if spare else position, axis=0)


@builtin("__getitem__")
def entry(interpreter: Interpreter, entries: Entries, key: Any) -> Any:
    if _key(key) not in entries:
        raise raised(interpreter, f"KeyError: {key}")
    return entries[key]


@builtin("get")
def entry_or(interpreter: Interpreter, entries: Entries, key: Any, default: Any = None) -> Any:
    return entries.get(_key(key), default)


@builtin("_set_item")
def set_item(interpreter: Interpreter, items: Items, index: int, item: Any) -> Items:
    interpreter.heap.touch(items)
    items[_position(interpreter, items, index)] = item
    return items


@builtin("_set_item")
def set_entry(interpreter: Interpreter, entries: Entries, key: Any, item: Any) -> None:
    interpreter.heap.put(entries, _key(key), item)


@builtin("update")
def update(interpreter: Interpreter, entries: Entries, others: Entries) -> None:
    for key, item in list(others.items()):
        interpreter.heap.put(entries, key, item)


@builtin("pop", "Delete")
def pop_item(interpreter: Interpreter, items: Items, index: int = -1) -> Any:
    interpreter.heap.touch(items)
    return items.pop(_position(interpreter, items, index))


@builtin("pop", "Delete")
def pop_entry(interpreter: Interpreter, entries: Entries, key: Any) -> Any:
    item = entry(interpreter, entries, key)
    interpreter.heap.touch(entries, key)
    del entries[key]
    return item


@builtin("append")
def append(interpreter: Interpreter, items: List, item: Any) -> Items:
    return extend(interpreter, items, [item])


@builtin("extend", "add_")
def extend(interpreter: Interpreter, items: List, more: Items) -> Items:
    check_length(len(items) + len(more))
    interpreter.heap.touch(items)
    if not items or not isinstance(items[0], DynamicList):
        items += more
        return items
    rows = items[0].rows
    contents = interpreter.read(more)
    if not all(isinstance(new, Value) and (new.dtype, new.shape) == (rows.dtype, rows.shape[1:]) for new in contents):
        items[0] = poison_in(contents) or interpreter.refuse(
            "a list that grows at run time must hold tensors of one shape"
        )
    elif contents:
        items[0] = DynamicList(interpreter.b.concat(rows, stack(interpreter.b, contents, 0), axis=0))
    return items


@builtin("insert")
def insert(interpreter: Interpreter, items: Items, index: int, item: Any) -> None:
    interpreter.heap.touch(items)
    items.insert(index, item)


@builtin("clear")
def clear(interpreter: Interpreter, items: Items) -> None:
    interpreter.heap.put(items, None, [])


@builtin("reverse")
def reverse(interpreter: Interpreter, items: Items) -> None:
    interpreter.heap.put(items, None, items[::-1])


@builtin("list", "copy")
def copy(interpreter: Interpreter, items: Items | str) -> Items:
    return list(items)


@builtin("dict", "copy")
def copy_entries(interpreter: Interpreter, pairs: Items | Entries | tuple[Any, ...] = ()) -> Entries:
    if not isinstance(pairs, dict) and not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise UnsupportedError("a dict is made from pairs")
    return dict(pairs) if isinstance(pairs, dict) else {_key(key): item for key, item in pairs}


@builtin("keys")
def keys(interpreter: Interpreter, entries: Entries) -> Items:
    return list(entries)


@builtin("values")
def values(interpreter: Interpreter, entries: Entries) -> Items:
    return list(entries.values())


@builtin("items")
def pairs(interpreter: Interpreter, entries: Entries) -> Items:
    return list(entries.items())


@builtin("add")
def join_lists(interpreter: Interpreter, x: Items, y: Items) -> Items:
    check_length(len(x) + len(y))
    return x + y


@builtin("add")
def join_strings(interpreter: Interpreter, x: str, y: str) -> str:
    check_length(len(x) + len(y))
    return x + y


@builtin("mul")
def repeat_items(interpreter: Interpreter, items: Items | str, count: int) -> Any:
    check_length(len(items) * count)
    return items * count


@builtin("mul")
def repeat_items_reversed(interpreter: Interpreter, count: int, items: Items) -> Any:
    return repeat_items(interpreter, items, count)


@builtin("slice")
def part(
    interpreter: Interpreter, items: Items | str, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    if step == 0:
        raise raised(interpreter, "a slice's step cannot be 0")
    return items[start:end:step]
