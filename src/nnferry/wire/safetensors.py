"""The safetensors format: a length, a JSON index, and then the tensors' bytes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from nnferry.errors import InvalidModelError
from nnferry.support.record import Record
from nnferry.wire.json_text import parse_json
from nnferry.wire.mapped import map_file

_LENGTH_BYTES = 8


class Entry(Record):
    dtype: str  # such as "BF16"
    shape: tuple[int, ...]
    data: memoryview


def read_safetensors(path: Path) -> dict[str, Entry]:
    data = map_file(path)
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if start > len(data):
        raise InvalidModelError(f"{path} is damaged or truncated")
    index = parse_json(data[_LENGTH_BYTES:start], path)
    return {
        name: _entry(item, data[start:], f"{name} in {path}") for name, item in index.items() if name != "__metadata__"
    }


def _entry(item: Any, data: memoryview, label: str) -> Entry:
    match item:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            are_sizes = all(type(size) is int and size >= 0 for size in shape)
            if are_sizes and 0 <= start <= end <= len(data) and bool(math.prod(shape[:32])) == (end > start):
                return Entry(dtype, tuple(shape), data[start:end])
    raise InvalidModelError(f"{label} is damaged or truncated")
