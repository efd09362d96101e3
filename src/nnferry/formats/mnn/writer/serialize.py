"""Where bulk data goes: into the tables, or into a side file whose offsets the tables hold."""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO

from nnferry.formats.mnn.schema import SCHEMA
from nnferry.wire.flat_writer import encode
from nnferry.wire.payload import Payload

Table = dict[str, Any]

_SMALLEST_EXTERNAL_BYTES = 1024


class Storage:
    def __init__(self) -> None:
        self.has_half_scales = False  # older releases lack them
        self.compressed: dict[object, Table] = {}  # by weights, so that layers which share them share the payloads
        self.offsets: dict[tuple[Payload, ...], int] = {}  # in the side file. What several layers share is stored once
        self._movable: list[tuple[Table, list[tuple[Table, str]]]] = []

    def allow_external(self, owner: Table, *vectors: tuple[Table, str]) -> None:
        """These (table, field) payloads may move out, in this order, leaving their place in the owner's `external`."""
        if sum(table[field].nbytes for table, field in vectors) >= _SMALLEST_EXTERNAL_BYTES:
            self._movable.append((owner, list(vectors)))

    def write(self, net: Table, path: Path, external: bool) -> None:
        encoded = encode(SCHEMA, net)
        if (external or not encoded.fits) and self._movable:
            with path.with_name(f"{path.name}.weight").open("wb") as file:
                self._move_out(file)
            encoded = encode(SCHEMA, net)
        with path.open("wb") as file:
            encoded.write_to(file)

    def _move_out(self, file: BinaryIO) -> None:
        offsets = self.offsets
        for owner, vectors in self._movable:
            payloads = tuple(table.pop(field) for table, field in vectors)
            if payloads not in offsets:
                offsets[payloads] = file.tell()
                for payload in payloads:
                    payload.write_to(file)
            owner["external"] = [offsets[payloads], *(payload.nbytes for payload in payloads)]
