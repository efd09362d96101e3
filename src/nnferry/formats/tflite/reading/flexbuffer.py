"""A custom operator's options, when they are a FlexBuffer map of numbers."""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Collection
from typing import Any, TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir import require

Options = TypeVar("Options")

_KINDS: dict[str, type] = {"int": int, "float": float, "bool": bool}
_MAX_BYTES = 1 << 14
# The library has no verifier: this is how its lookups fail on damaged bytes.
_DAMAGE = (IndexError, KeyError, TypeError, ValueError, OverflowError, struct.error)


def parse_options(kind: type[Options], data: bytes) -> Options:
    """Fill a dataclass of ints, floats and bools from the entries with its fields' names."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    found = _numbers(data, fields)
    for name, field in fields.items():
        require(name in found or field.default is not dataclasses.MISSING, f"its option {name} is missing")
    require(all(map(math.isfinite, found.values())), "its options must be finite")
    return kind(**{name: _KINDS[str(fields[name].type)](value) for name, value in found.items()})


def _numbers(data: bytes, known: Collection[str]) -> dict[str, Any]:
    from flatbuffers import flexbuffers

    require(len(data) <= _MAX_BYTES, f"its options take {len(data)} bytes")
    found: dict[str, Any] = {}
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        require(len(entries) <= len(data), "its options are damaged")
        for position in range(len(entries)):
            name, value = entries.Keys[position].AsKey, entries.Values[position]
            if name in known:
                require(value.IsBool or value.IsInt or value.IsFloat, f"its option {name} is not a number")
                found[name] = value.Value
            elif not name.startswith("_"):  # those are the converter's notes to itself
                raise UnsupportedError(f"the option {name}")
    except _DAMAGE:
        raise InvalidModelError("its options are not a valid FlexBuffer map") from None
    return found
