"""Constant data: a view of the mapped source file, or a recipe that is run only when the data is needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeAlias

import numpy as np

from nnferry.ir.types import Array, DType
from nnferry.wire.mapped import release_pages

Rows: TypeAlias = "slice | Array"  # an index into the first axis

_CHUNK_BYTES = 1 << 21
_TILE_COLUMNS = 256


class Weights:
    """A `Payload` for the writers. Nothing is cached, so memory follows the largest tensor, not the model."""

    __slots__ = ("_load", "_rows", "_stored", "depth", "dtype", "reshaped", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: DType, load: Callable[[], Array], depth: int = 0) -> None:
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype
        self.depth = depth  # how many recipes stand between this and stored data
        self.reshaped: Weights | None = None  # what these are in another shape, so that a file can hold them once
        self._load = load
        self._rows: Callable[[Rows], Array] | None = None
        self._stored: Array | None = None

    @classmethod
    def of(cls, array: Array) -> Weights:
        weights = cls(array.shape, array.dtype, lambda: array)
        weights._stored = np.asarray(array)
        return weights

    @classmethod
    def by_rows(cls, shape: tuple[int, ...], dtype: DType, rows: Callable[[Rows], Array], depth: int = 1) -> Weights:
        """A recipe that can make any few rows alone, so that even one tensor need never be whole in memory."""
        weights = cls(shape, dtype, lambda: rows(slice(None)), depth)
        weights._rows = rows
        return weights

    @property
    def has_rows(self) -> bool:
        """Whether a few rows cost less than the whole."""
        return self._rows is not None or self._stored is not None

    def rows(self, index: Rows) -> Array:
        return np.asarray(self._rows(index) if self._rows else self.load()[index], self.dtype)

    def chunks(self, elements: int, least_rows: int = 1) -> Iterator[tuple[slice, Array]]:
        """Runs of rows with about this many elements."""
        source = self if self.has_rows else Weights.of(self.load())
        step = max(least_rows, elements * self.shape[0] // max(self.size, 1))
        for start in range(0, self.shape[0], step):
            yield slice(start, start + step), source.rows(slice(start, start + step))
            release_pages()

    def mapped(
        self, change: Callable[[Array, Rows], Array], dtype: DType, shape: tuple[int, ...] | None = None
    ) -> Weights:
        """A recipe that changes each row apart. `change` is given some rows, and which they are."""
        shape = shape or self.shape
        if not self.has_rows:
            return Weights(shape, dtype, lambda: change(self.load(), slice(None)), self.depth + 1)
        return Weights.by_rows(shape, dtype, lambda index: change(self.rows(index), index), self.depth + 1)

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
        if self._rows:
            for _, rows in self.chunks(_CHUNK_BYTES // self.dtype.itemsize):
                file.write(np.ascontiguousarray(rows).data)
            return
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
