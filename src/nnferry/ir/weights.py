"""Constant data: a view of the mapped source file, or a recipe that is run only when the data is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from nnferry.ir.types import Array, DType
from nnferry.wire.mapped import release_pages

_CHUNK_BYTES = 1 << 21
_TILE_COLUMNS = 256


class Weights:
    """A `Payload` for the writers. Nothing is cached, so memory follows the largest tensor, not the model."""

    __slots__ = ("_load", "_stored", "depth", "dtype", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: DType, load: Callable[[], Array], depth: int = 0) -> None:
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        self.depth = depth  # how many recipes stand between this and stored data
        self._load = load
        self._stored: Array | None = None

    @classmethod
    def of(cls, array: Array) -> Weights:
        weights = cls(array.shape, array.dtype, lambda: array)
        weights._stored = np.asarray(array)
        return weights

    @property
    def nbytes(self) -> int:
        return self.size * int(self.dtype.itemsize)

    def load(self) -> Array:
        """The data. It may be a read-only or strided view."""
        if self._stored is not None:
            return self._stored
        with np.errstate(all="ignore"):
            array = np.asarray(self._load(), self.dtype)
        assert array.shape == self.shape, f"a recipe for shape {self.shape} gave {array.shape}"
        return array

    def write_to(self, file: BinaryIO) -> None:
        array = self.load()
        if array.nbytes <= _CHUNK_BYTES // 16:
            file.write(array.tobytes())
            return
        rows = array.reshape(-1) if array.flags.c_contiguous else array.squeeze()
        step = max(1, _CHUNK_BYTES * len(rows) // rows.nbytes)
        for start in range(0, len(rows), step):
            file.write(_contiguous(rows[start : start + step]).data)
            if array.flags.c_contiguous:  # a strided view would fault the same pages in again
                release_pages()
        release_pages()


def _contiguous(array: Array) -> Array:
    """A transposed matrix goes tile by tile through a compact copy: its long strides would defeat the cache."""
    if array.ndim != 2 or array.strides[1] == array.itemsize:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _TILE_COLUMNS):
        result[:, start : start + _TILE_COLUMNS] = array[:, start : start + _TILE_COLUMNS].copy("K")
    return result
