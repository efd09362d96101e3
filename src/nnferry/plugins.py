"""Let users define a source operator in terms of the IR's ops, so that it converts to every target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from nnferry.errors import UsageError
from nnferry.formats import SOURCES
from nnferry.frontend.custom import define

Function = TypeVar("Function", bound=Callable[..., Any])


def custom_operator(format: str, name: str) -> Callable[[Function], Function]:
    """Define a source operator that nnferry lacks, as `function(b, *inputs, **attributes)`.

    docs/custom-operators.md describes the builder `b`, and each format's names.
    """
    formats = [source.name for source in SOURCES if source.has_custom_operators]
    if format not in formats:
        raise UsageError(f"custom operators are for {', '.join(formats)}, not {format!r}")

    def register(function: Function) -> Function:
        define(format, name, function)
        return function

    return register
