"""Identity, equality, membership and order, on items that may be known only at run time."""

from __future__ import annotations

import functools
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.script.table import Entries, Items, builtin, raised
from nnferry.formats.torch.reader.values import Device, DynamicList, EnumMember, Number, Poison, Tensor, poison_in
from nnferry.ir import Sym


@builtin("__is__")
def is_same(m: Interpreter, x: Any, y: Any) -> Any:
    return poison_in([item for item in (x, y) if isinstance(item, Poison)]) or x is y


@builtin("__isnot__")
def is_other(m: Interpreter, x: Any, y: Any) -> Any:
    return m.call("__not__", [is_same(m, x, y)])


def _all(m: Interpreter, name: str, flags: list[Any], neutral: bool) -> Any:
    """`and` or `or` over truths, some of which may be known only at run time."""
    if any(flag is (not neutral) for flag in flags):
        return not neutral
    unknown = [flag for flag in flags if flag is not neutral]
    return functools.reduce(lambda x, y: m.call(name, [x, y]), unknown) if unknown else neutral


def _equal(m: Interpreter, x: Any, y: Any) -> Any:
    if isinstance(x, list | tuple) and isinstance(y, list | tuple):
        return len(x) == len(y) and _all(m, "__and__", [_equal(m, *pair) for pair in zip(x, y, strict=True)], True)
    if any(isinstance(item, Sym | Number | Tensor | Poison | DynamicList) for item in (x, y)):
        return m.call("Bool", [m.call("eq", [x, y])])
    return bool(x == y)


@builtin("eq")
def equal(m: Interpreter, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return _equal(m, x, y)


@builtin("ne")
def unequal(m: Interpreter, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return m.call("__not__", [_equal(m, x, y)])


@builtin("__contains__")
def contains(m: Interpreter, items: Items | Entries, wanted: Any) -> Any:
    return _all(m, "__or__", [_equal(m, item, wanted) for item in items], False)


@builtin("__contains__")
def contains_text(m: Interpreter, text: str, wanted: str) -> bool:
    return wanted in text


@builtin("index")
def position_of(m: Interpreter, items: Items, wanted: str | int) -> int:
    if not all(isinstance(item, str | int) for item in items) or wanted not in items:
        raise UnsupportedError("the item is not surely in the list")
    return items.index(wanted)


@builtin("any")
def any_true(m: Interpreter, items: Items) -> Any:
    return _all(m, "__or__", [m.call("Bool", [item]) for item in items], False)


@builtin("all")
def all_true(m: Interpreter, items: Items) -> Any:
    return _all(m, "__and__", [m.call("Bool", [item]) for item in items], True)


def _fold(name: str, m: Interpreter, items: Items) -> Any:
    if not items:
        raise raised(m, f"{name} of an empty list")
    return functools.reduce(lambda x, y: m.call(name, [x, y]), items)


@builtin("min")
def least(m: Interpreter, items: Items) -> Any:
    return _fold("min", m, items)


@builtin("max")
def greatest(m: Interpreter, items: Items) -> Any:
    return _fold("max", m, items)


@builtin("sum")
def total(m: Interpreter, items: Items) -> Any:
    return _fold("add", m, [0, *items])


@builtin("sorted")
def in_order(m: Interpreter, items: Items) -> Items:
    if not all(isinstance(item, int | float) for item in items) and not all(isinstance(item, str) for item in items):
        raise UnsupportedError("only constants can be sorted")
    return sorted(items)
