"""Bytes whose length is known now and whose content is produced only while writing."""

from __future__ import annotations

from typing import Any, BinaryIO, Protocol, TypeAlias, runtime_checkable

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


@runtime_checkable
class Payload(Protocol):
    @property
    def nbytes(self) -> int: ...

    def write_to(self, file: BinaryIO) -> None:
        """Write exactly `nbytes` bytes."""
