"""Join files that we have written, each with one signature, into one that holds equal buffers once."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.metadata import DESCRIPTION, RELEASE
from nnferry.formats.tflite.ordering import ORDERING, control_dependencies
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_writer import encode
from nnferry.wire.mapped import map_file, release_pages

Table = dict[str, Any]

_SUBGRAPH_FIELDS = {
    "IfOptions": ("then_subgraph_index", "else_subgraph_index"),
    "WhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
}


class Part(NamedTuple):
    path: Path
    aliases: Mapping[str, str]  # what the signature is to call a tensor, if not by its name


def join(parts: Mapping[str, Part], path: Path) -> list[str]:
    """Gives the notes."""
    whole = _Whole()
    for key, part in parts.items():
        whole.add(key, to_tree(read_root(SCHEMA, map_file(part.path))), part.aliases)
    is_described = whole.metadata.pop(DESCRIPTION, None) is not None
    whole.metadata.pop(ORDERING, None)
    if ordering := control_dependencies(whole.model):
        whole.metadata[ORDERING] = whole.add_buffer({"data": np.frombuffer(ordering, np.uint8)})
    whole.model["metadata"] = [{"name": name, "buffer": index} for name, index in whole.metadata.items()]
    with path.open("wb") as file:
        encode(SCHEMA, whole.model).write_to(file)
    return ["the source's description of its tensors is dropped, since it fits only one signature"] * is_described


class _Whole:
    def __init__(self) -> None:
        lists = {name: list[Table]() for name in ("operator_codes", "subgraphs", "signature_defs")}
        self.model: Table = {"version": 3, "description": "nnferry", "buffers": [{}], **lists}
        self.metadata: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def add(self, key: str, part: Table, aliases: Mapping[str, str]) -> None:
        buffers = list(map(self.add_buffer, part["buffers"]))
        codes = list(map(self._code, part.get("operator_codes", ())))
        first = len(self.model["subgraphs"])
        for subgraph in part["subgraphs"]:
            _renumber(subgraph, buffers, codes, first)
            subgraph["name"] = f"{key}/{subgraph['name']}"
        self.model["subgraphs"] += part["subgraphs"]
        (signature,) = part["signature_defs"]
        for entry in (*signature["inputs"], *signature["outputs"]):
            entry["name"] = aliases.get(entry["name"], entry["name"])
        self.model["signature_defs"].append(signature | {"signature_key": key, "subgraph_index": first})
        for entry in part["metadata"]:
            own = buffers[entry.get("buffer", 0)]
            known = self.metadata.setdefault(entry["name"], own)
            if entry["name"] == RELEASE:
                self.metadata[RELEASE] = max(known, own, key=self._release)

    def _release(self, index: int) -> list[int]:
        return list(map(int, bytes(self.model["buffers"][index]["data"]).rstrip(b"\0").split(b".")))

    def add_buffer(self, table: Table) -> int:
        if table.get("offset"):
            raise UnsupportedError("a file with several signatures must be under 2 GiB")
        if not len(table.get("data", ())):
            return 0
        digest = hashlib.blake2b(bytes(table["data"]) if isinstance(table["data"], list) else table["data"]).digest()
        release_pages()
        if digest not in self._buffers:
            self._buffers[digest] = len(self.model["buffers"])
            self.model["buffers"].append(table)
        return self._buffers[digest]

    def _code(self, table: Table) -> int:
        codes: list[Table] = self.model["operator_codes"]
        if table not in codes:
            codes.append(table)
        return codes.index(table)


def _renumber(subgraph: Table, buffers: Sequence[int], codes: Sequence[int], first: int) -> None:
    for tensor in subgraph["tensors"]:
        tensor["buffer"] = buffers[tensor.get("buffer", 0)]
    for operator in subgraph.get("operators", ()):
        operator["opcode_index"] = codes[operator.get("opcode_index", 0)]
        for field in _SUBGRAPH_FIELDS.get(operator.get("builtin_options_type"), ()):
            operator["builtin_options"][field] = operator["builtin_options"].get(field, 0) + first
