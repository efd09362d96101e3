"""Deterministic protobuf serialisation that streams large fields instead of holding them.

payloads = Payloads()
model.graph.initializer.add(name="w").raw_data = payloads.placeholder(weight)  # any bytes field, at any depth
encoded = payloads.serialize(model)  # itself a Payload
encoded.nbytes                       # known before any weight is produced
encoded.write_to(file)
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import BinaryIO

from nnferry.wire.mapped import release_pages
from nnferry.wire.payload import Payload
from nnferry.wire.proto_scan import LENGTH_DELIMITED, field_header, scan_fields
from nnferry.wire.proto_schema import Message

_RELEASE_INTERVAL = 8 << 20


class EncodedMessage:
    """A serialised message: runs of finished bytes between payloads."""

    def __init__(self, parts: list[bytes | Payload]) -> None:
        self._parts = parts
        self.nbytes = _total_size(parts)

    def write_to(self, file: BinaryIO) -> None:
        unreleased = 0
        for part in self._parts:
            if isinstance(part, bytes):
                file.write(part)
                continue
            part.write_to(file)
            unreleased += part.nbytes
            if unreleased > _RELEASE_INTERVAL:
                release_pages()
                unreleased = 0


class Payloads:
    """The payloads of one message under construction."""

    def __init__(self) -> None:
        # Random, so that no name or constant can be taken for a placeholder. It never reaches the output.
        self._token = os.urandom(16)
        self._payloads: list[Payload] = []

    def placeholder(self, payload: Payload) -> bytes:
        """The value to give a bytes field so that `payload` is written there."""
        self._payloads.append(payload)
        return self._token + (len(self._payloads) - 1).to_bytes(8)

    def serialize(self, message: Message) -> EncodedMessage:
        skeleton = message.SerializeToString(deterministic=True)
        return EncodedMessage(self._splice(skeleton, 0, len(skeleton)))

    def _splice(self, skeleton: bytes, start: int, end: int) -> list[bytes | Payload]:
        """The parts of the placeholder or message at `skeleton[start:end]`, with the lengths inside it corrected."""
        upcoming = skeleton.find(self._token, start, end)
        if upcoming == start:
            return [self._payloads[int.from_bytes(skeleton[start + len(self._token) : end])]]
        parts: list[bytes | Payload] = []
        copied = start
        for number, wire_type, field_start, body, field_end in scan_fields(skeleton, start, end):
            if upcoming < 0:
                break
            if wire_type == LENGTH_DELIMITED and upcoming < field_end:
                content = self._splice(skeleton, body, field_end)
                parts += skeleton[copied:field_start] + field_header(number, _total_size(content)), *content
                copied = field_end
                upcoming = skeleton.find(self._token, field_end, end)
        return [*parts, skeleton[copied:end]]


def _total_size(parts: Iterable[bytes | Payload]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
