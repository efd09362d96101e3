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
def is_same(interpreter: Interpreter, x: Any, y: Any) -> Any:
    return poison_in([item for item in (x, y) if isinstance(item, Poison)]) or x is y


@builtin("__isnot__")
def is_other(interpreter: Interpreter, x: Any, y: Any) -> Any:
    return interpreter.call("__not__", [is_same(interpreter, x, y)])


def _all(interpreter: Interpreter, name: str, flags: list[Any], neutral: bool) -> Any:
    """`and` or `or` over truths, some of which may be known only at run time."""
    if any(flag is (not neutral) for flag in flags):
        return not neutral
    unknown = [flag for flag in flags if flag is not neutral]
    return functools.reduce(lambda x, y: interpreter.call(name, [x, y]), unknown) if unknown else neutral


def _equal(interpreter: Interpreter, x: Any, y: Any) -> Any:
    if isinstance(x, list | tuple) and isinstance(y, list | tuple):
        return len(x) == len(y) and _all(
            interpreter, "__and__", [_equal(interpreter, *pair) for pair in zip(x, y, strict=True)], True
        )
    if any(isinstance(item, Sym | Number | Tensor | Poison | DynamicList) for item in (x, y)):
        return interpreter.call("Bool", [interpreter.call("eq", [x, y])])
    return bool(x == y)


@builtin("eq")
def equal(interpreter: Interpreter, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return _equal(interpreter, x, y)


@builtin("ne")
def unequal(interpreter: Interpreter, x: Items | tuple[Any, ...] | str | Device | EnumMember | None, y: Any) -> Any:
    return interpreter.call("__not__", [_equal(interpreter, x, y)])


@builtin("__contains__")
def contains(interpreter: Interpreter, items: Items | Entries, wanted: Any) -> Any:
    return _all(interpreter, "__or__", [_equal(interpreter, item, wanted) for item in items], False)


@builtin("__contains__")
def contains_text(interpreter: Interpreter, text: str, wanted: str) -> bool:
    return wanted in text


@builtin("index")
def position_of(interpreter: Interpreter, items: Items, wanted: str | int) -> int:
    if not all(isinstance(item, str | int) for item in items) or wanted not in items:
        raise UnsupportedError("the item is not surely in the list")
    return items.index(wanted)


@builtin("any")
def any_true(interpreter: Interpreter, items: Items) -> Any:
    return _all(interpreter, "__or__", [interpreter.call("Bool", [item]) for item in items], False)


@builtin("all")
def all_true(interpreter: Interpreter, items: Items) -> Any:
    return _all(interpreter, "__and__", [interpreter.call("Bool", [item]) for item in items], True)


def _fold(name: str, interpreter: Interpreter, items: Items) -> Any:
    if not items:
        raise raised(interpreter, f"{name} of an empty list")
    return functools.reduce(lambda x, y: interpreter.call(name, [x, y]), items)


@builtin("min")
def least(interpreter: Interpreter, items: Items) -> Any:
    return _fold("min", interpreter, items)


@builtin("max")
def greatest(interpreter: Interpreter, items: Items) -> Any:
    return _fold("max", interpreter, items)


@builtin("sum")
def total(interpreter: Interpreter, items: Items) -> Any:
    return _fold("add", interpreter, [0, *items])


@builtin("sorted")
def in_order(interpreter: Interpreter, items: Items) -> Items:
    if not all(isinstance(item, int | float) for item in items) and not all(isinstance(item, str) for item in items):
        raise UnsupportedError("only constants can be sorted")
    return sorted(items)
