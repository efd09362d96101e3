"""An MNN file as JSON, in the form that MNNConvert writes and reads. Nothing is interpreted, so any operator passes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_schema import MAX_DEPTH, UnknownEnum
from nnferry.wire.flat_writer import TreeError, encode
from nnferry.wire.mapped import map_file

Tree = dict[str, Any]

_CHUNK = 1 << 16
_NOT_FINITE = {"inf": "1e39", "-inf": "-1e39", "nan": "NaN"}  # JSON has no infinity, but this rounds to float32's
_BARE_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|-?nan|inf')


def read_binary(path: Path) -> Tree:
    return to_tree(read_root(SCHEMA, map_file(path)))


def write_binary(tree: Tree, path: Path) -> None:
    try:
        encoded = encode(SCHEMA, tree)
    except TreeError as error:
        raise InvalidModelError(f"it does not describe an MNN model: {error}") from None
    with path.open("wb") as file:
        encoded.write_to(file)


def write_json(tree: Tree, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_text(tree, ""))
        file.write("\n")


def _text(item: Any, indent: str) -> Iterator[str]:
    if isinstance(item, np.ndarray):
        yield "["
        for start in range(0, len(item), _CHUNK):
            words = item[start : start + _CHUNK].astype(str).tolist()  # the shortest that read back the same
            if start > 0:
                yield ", "
            yield ", ".join(_NOT_FINITE.get(word, word.lower()) for word in words)
        yield "]"
    elif isinstance(item, dict | list):
        is_table, inner = isinstance(item, dict), indent + "  "
        yield "{" if is_table else "["
        for position, key in enumerate(item):
            if position > 0:
                yield ","
            yield f'\n{inner}"{key}": ' if is_table else f"\n{inner}"
            yield from _text(item[key] if is_table else key, inner)
        if item:
            yield f"\n{indent}"
        yield "}" if is_table else "]"
    elif isinstance(item, float):
        yield _NOT_FINITE.get(word := str(np.float32(item)), word)
    else:  # MNNConvert reads an enum only from a string, and takes any unknown one for -1
        yield json.dumps(str(item.number) if isinstance(item, UnknownEnum) else item, ensure_ascii=False)


def read_json(path: Path) -> Tree:
    try:
        text = str(map_file(path), "utf-8-sig")
        if "nan" in text or "inf" in text:  # MNNConvert prints them as C does
            text = _BARE_WORD.sub(lambda word: {"i": "Infinity", "n": "NaN", "-": "NaN"}.get(word[0][0], word[0]), text)
        tree = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"it is not JSON: {error}") from None
    if not isinstance(tree, dict) or not tree.get("oplists"):
        raise InvalidModelError("it does not describe an MNN model: it has no oplists")
    return _typed(tree, SCHEMA.root, 1)


def _typed(tree: Tree, table: str, depth: int) -> Tree:
    """Round floats to single precision and number the enums that have no name. The encoder checks all else."""
    if depth > MAX_DEPTH:
        raise InvalidModelError(f"its tables are nested more than {MAX_DEPTH} deep")
    fields, typed = SCHEMA.table(table).fields, dict(tree)
    for name, value in tree.items():
        if (field := fields.get(name)) is None:
            continue
        member = tree.get(f"{name}_type", field.type)
        is_list = isinstance(value, list)
        items = value if is_list else [value]
        if isinstance(member, str) and member in SCHEMA.tables:
            items = [_typed(item, member, depth + 1) if isinstance(item, dict) else item for item in items]
        elif field.enum:
            items = [
                int(item) if isinstance(item, str) and re.fullmatch(r"-?\d{1,9}", item) else item for item in items
            ]
        elif field.type == "f32":
            items = [item * math.inf if type(item) is float and abs(item) > 3.4028236e38 else item for item in items]
        typed[name] = items if is_list else items[0]
    return typed
