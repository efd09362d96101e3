"""The table of TorchScript's built-in operators. They see tensors as objects, not as contents."""

from __future__ import annotations

from typing import Any, TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.control import RaisedError
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.overloads import Table
from nnferry.formats.torch.reader.values import MAX_ITEMS

List: TypeAlias = "list[Any]"
Items: TypeAlias = "list[Any]"  # a list of known length
Entries: TypeAlias = "dict[Any, Any]"

builtin = Table()


def raised(interpreter: Interpreter, message: object) -> RaisedError:
    return RaisedError(f"the model raises an error for these inputs: {str(message)[:300]}").at(interpreter.b.source)


def check_length(length: int) -> None:
    if length > MAX_ITEMS:
        raise UnsupportedError(f"the result passes the limit of {MAX_ITEMS} items")
