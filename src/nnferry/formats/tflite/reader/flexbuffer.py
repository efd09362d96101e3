"""A custom operator's options, when they are a FlexBuffer map."""

from __future__ import annotations

import dataclasses
import math
import struct
from typing import Any, TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir import require

Options = TypeVar("Options")

_KINDS: dict[str, type] = {"int": int, "float": float, "bool": bool}
_MAX_DEPTH = 16
_MAX_SHARING = 16  # offsets may share a target, so a few bytes can describe a huge tree
# The library has no verifier: this is how its lookups fail on damaged bytes.
_DAMAGE = (AssertionError, IndexError, KeyError, TypeError, ValueError, OverflowError, struct.error)
_NOT_A_MAP = "its options are not a valid FlexBuffer map"


def parse_map(data: bytes) -> dict[str, Any]:
    """Plain Python values. Names that start with an underscore are the converter's notes to itself."""
    from flatbuffers import flexbuffers

    if not data:
        return {}
    try:
        found = _Decoder(len(data)).value(flexbuffers.GetRoot(data), 0)
    except _DAMAGE:
        raise InvalidModelError(_NOT_A_MAP) from None
    require(isinstance(found, dict), _NOT_A_MAP)
    return {name: value for name, value in found.items() if not name.startswith("_")}


class _Decoder:
    def __init__(self, size: int) -> None:
        self._items_left = _MAX_SHARING * size

    def _spend(self, count: int) -> int:
        self._items_left -= count
        require(self._items_left >= 0, _NOT_A_MAP)
        return count

    def value(self, item: Any, depth: int) -> Any:
        require(depth <= _MAX_DEPTH, _NOT_A_MAP)
        if item.IsMap:
            keys, values = item.AsMap.Keys, item.AsMap.Values
            places = range(self._spend(len(values)))
            return {str(self.value(keys[n], depth + 1)): self.value(values[n], depth + 1) for n in places}
        for kind in ("Vector", "TypedVector", "FixedTypedVector"):
            if getattr(item, f"Is{kind}"):
                vector = getattr(item, f"As{kind}")
                return [self.value(vector[n], depth + 1) for n in range(self._spend(len(vector)))]
        value = item.Value
        self._spend(len(value) if isinstance(value, str | bytes) else 0)
        return value


def parse_options(kind: type[Options], data: bytes) -> Options:
    """Fill a dataclass of ints, floats and bools from the entries with its fields' names."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    found = parse_map(data)
    for name, value in found.items():
        if name not in fields:
            raise UnsupportedError(f"the option {name}")
        require(isinstance(value, int | float) and math.isfinite(value), f"its option {name} is not a finite number")
    for name, field in fields.items():
        require(name in found or field.default is not dataclasses.MISSING, f"its option {name} is missing")
    return kind(**{name: _KINDS[str(fields[name].type)](value) for name, value in found.items()})
