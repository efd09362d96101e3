"""Operators on strings alone."""

from __future__ import annotations

from typing import Any

from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.script.table import builtin
from nnferry.ir import Sym


@builtin("lower")
def lower(interpreter: Interpreter, text: str) -> str:
    return text.lower()


@builtin("startswith")
def starts_with(interpreter: Interpreter, text: str, start: str) -> bool:
    return text.startswith(start)


@builtin("endswith")
def ends_with(interpreter: Interpreter, text: str, end: str) -> bool:
    return text.endswith(end)


def formatted(template: Any, *items: Any) -> str:
    """Run-time values stand as `?`: the text serves messages."""

    def text(item: Any) -> str:
        if isinstance(item, list | tuple) and len(item) <= 16 and all(isinstance(size, int | Sym) for size in item):
            return str(item)
        return str(item)[:1000] if item is None or isinstance(item, str | int | float | Sym) else "?"

    first, *pieces = str(template).split("{}")
    return first + "".join(text(item) + piece for item, piece in zip(items, pieces, strict=False))
