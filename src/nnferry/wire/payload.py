"""Bytes whose length is known now and whose content is produced only while writing."""

from __future__ import annotations

from typing import BinaryIO, Protocol, runtime_checkable


@runtime_checkable
class Payload(Protocol):
    @property
    def nbytes(self) -> int: ...

    def write_to(self, file: BinaryIO) -> None:
        """Write exactly `nbytes` bytes."""
