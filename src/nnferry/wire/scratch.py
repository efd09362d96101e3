"""Arrays that are worked out once and needed much later. They wait in temporary files, and come back mapped."""

from __future__ import annotations

import math
import mmap
import tempfile
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.wire.mapped import view_of
from nnferry.wire.payload import Array

_KEPT_IN_MEMORY = 16 << 20
_SEGMENT_BYTES = 64 << 20
_ALIGNMENT = 64


class Scratch:
    """The files go when the last array does. `release_pages` takes their pages out of memory, and loses nothing."""

    def __init__(self) -> None:
        self._room_in_memory = _KEPT_IN_MEMORY if hasattr(mmap, "MADV_DONTNEED") else math.inf
        self._free = memoryview(b"")

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size <= self._room_in_memory:
            self._room_in_memory -= size
            return np.empty(shape, dtype)
        if size > len(self._free):
            self._free = _segment(max(size, _SEGMENT_BYTES))
        array = np.frombuffer(self._free[:size], dtype).reshape(shape)
        self._free = self._free[size + -size % _ALIGNMENT :]
        return array

    def keep(self, array: Array) -> Array:
        kept = self.empty(array.shape, array.dtype)
        kept[...] = array
        return kept


def _segment(size: int) -> memoryview:
    """It is written out first, since a full disk would end the process if that were left to the mapping."""
    try:
        with tempfile.TemporaryFile() as file:
            zeros = bytes(1 << 20)
            for _ in range(math.ceil(size / len(zeros))):
                file.write(zeros)
            file.flush()
            return view_of(mmap.mmap(file.fileno(), 0))
    except OSError as error:
        raise Error(f"cannot write temporary files in {tempfile.gettempdir()}: {error.strerror}") from error
