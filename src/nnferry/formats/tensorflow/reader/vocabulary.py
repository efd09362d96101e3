"""The text files from which lookup tables are filled: one entry on each line."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.ir import INT32, Array, DType

_LINE_NUMBER = -1
_WHOLE_LINE = -2


def read_columns(path: Path, node: SourceNode, key_type: DType, value_type: DType) -> list[Array]:
    """The keys and the values that an InitializeTableFromTextFile takes from its file."""
    if not path.is_file():
        raise InvalidModelError(f"{path} is missing. It holds a lookup table: copy the whole SavedModel folder")
    lines = path.read_bytes().replace(b"\r", b"").split(b"\n")
    lines = lines if lines[-1] else lines[:-1]
    count = attribute(node, "vocab_size", "int", -1)
    if not -1 <= count <= len(lines):
        raise InvalidModelError(f"{path} has {len(lines)} lines, but {node} reads {count}")
    lines = lines if count == -1 else lines[:count]
    delimiter = attribute(node, "delimiter", "str", "\t").encode()
    offset = attribute(node, "offset", "int", 0)

    def column(name: str, dtype: DType) -> Array:
        index = attribute(node, name, "int")
        if index == _LINE_NUMBER:
            return np.array([number + offset for number in range(len(lines))], dtype)
        if index < _WHOLE_LINE:
            raise InvalidModelError(f"its {name} cannot be {index}").at(repr(node))
        fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        if dtype.kind == "f":
            return np.array([float(field) for field in fields], dtype)
        shift = offset if dtype == INT32 else 0  # TensorFlow shifts no other type that it parses
        return np.array([int(field) + shift for field in fields], dtype)

    try:
        return [column("key_index", key_type), column("value_index", value_type)]
    except (ValueError, IndexError, OverflowError):
        raise InvalidModelError(f"{path} is damaged: a line lacks the numbers that {node} reads from it") from None
