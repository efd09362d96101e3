"""The source operators that users have defined in terms of the IR's ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from nnferry.errors import Error, UnsupportedError, UsageError
from nnferry.ir import Builder, Value
from nnferry.support.record import Record

ENTRY_POINT_GROUP = "nnferry.plugins"


class CustomOperator(Record):
    name: str
    function: Callable[..., Any]

    def call(self, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any], ctx: object = None) -> list[Value]:
        """As `Operator.call`, but a user's definition never gets the context."""
        try:
            inspect.signature(self.function).bind(b, *inputs, **attributes)
        except TypeError as error:
            raise UnsupportedError(f"the definition of {self.name} does not fit this node: {error}") from None
        try:
            given = self.function(b, *inputs, **attributes)
        except Error:
            raise
        except Exception as error:  # the user's code, so not a fault of ours
            raise Error(f"the definition of {self.name} failed: {error!r}").at(b.source) from error
        results = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(result, Value) for result in results):
            raise Error(f"the definition of {self.name} must return the builder's values, not {given!r}").at(b.source)
        b.note(f"{self.name} follows a custom definition")
        return results


_DEFINED: dict[tuple[str, str], CustomOperator] = {}


def define(format: str, name: str, function: Callable[..., Any]) -> None:
    """One name has one definition. That may run again, as a notebook's cell or a reloaded module does."""
    operator = CustomOperator(name, function)
    earlier = _DEFINED.setdefault((format, name), operator).function
    if earlier is not function and not _is_same_definition(earlier, function):
        raise UsageError(
            f"the {format} operator {name} is defined twice: by {_origin(earlier)} and by {_origin(function)}"
        )
    _DEFINED[format, name] = operator


def _is_same_definition(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    if not isinstance(one, FunctionType) or not isinstance(other, FunctionType):
        return _origin(one) == _origin(other)
    if one.__name__ == "<lambda>":
        return one.__code__ == other.__code__
    # A script that is also installed as a plug-in runs under two module names.
    is_same_place = one.__module__ == other.__module__ or one.__code__.co_filename == other.__code__.co_filename
    return is_same_place and one.__qualname__ == other.__qualname__


def _origin(function: Callable[..., Any]) -> str:
    named = function.func if isinstance(function, functools.partial) else function
    return f"{named.__module__}.{getattr(named, '__qualname__', type(named).__qualname__)}"


def find_custom(format: str, name: str) -> CustomOperator | None:
    """Readers ask only about operators that they lack, so other conversions never pay for the search."""
    _load_plugins()
    return _DEFINED.get((format, name))


@functools.cache
def _load_plugins() -> None:
    from importlib import metadata

    for entry in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            entry.load()
        except Exception as error:  # as above
            raise Error(f"the plugin {entry.name} ({entry.value}) cannot be loaded: {error!r}") from error
