"""Source operators that users define in terms of the IR's ops, so that they convert to every target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from nnferry.errors import Error, UnsupportedError, UsageError
from nnferry.ir import Builder, Value

Function = TypeVar("Function", bound=Callable[..., Any])

ENTRY_POINT_GROUP = "nnferry.plugins"
FORMATS = ("onnx", "torch", "tensorflow", "tflite", "caffe")


class CustomOperator(NamedTuple):
    name: str
    function: Callable[..., Any]

    def __call__(self, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Value]:
        import inspect

        try:
            inspect.signature(self.function).bind(b, *inputs, **attributes)
        except TypeError as error:
            raise UnsupportedError(f"the definition of {self.name} does not fit this node: {error}") from None
        try:
            given = self.function(b, *inputs, **attributes)
        except Error:
            raise
        except Exception as error:  # the user's code, so not a fault of ours
            raise Error(f"{b.source}: the definition of {self.name} failed: {error!r}") from error
        results = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(result, Value) for result in results):
            raise Error(f"{b.source}: the definition of {self.name} must return the builder's values, not {given!r}")
        b.note(f"{self.name} follows a custom definition")
        return results


_DEFINED: dict[tuple[str, str], CustomOperator] = {}


def custom_operator(format: str, name: str) -> Callable[[Function], Function]:
    """Define a source operator that nnferry lacks, as `function(b, *inputs, **attributes)`.

    docs/custom-operators.md describes the builder `b`, and each format's names.
    """
    if format not in FORMATS:
        raise UsageError(f"custom operators are for {', '.join(FORMATS)}, not {format!r}")

    def register(function: Function) -> Function:
        _DEFINED[format, name] = CustomOperator(name, function)
        return function

    return register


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
