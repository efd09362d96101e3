"""The bit-packed weight streams: a shape, a table of int8 values, and an index into it for each weight."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import INT8, UINT8, Array, Weights, require
from nnferry.wire.bits import packed_size, unpack_high_first


class Codebook:
    def __init__(self, buffer: Array, *, wide_shape: bool) -> None:
        self._rest = buffer
        rank = int(self._take(1)[0])
        require(1 <= rank <= 4, f"its packed weights claim {rank} dimensions")
        self.shape: list[int] = (
            self._take(rank * (4 if wide_shape else 2)).view("<u4" if wide_shape else "<u2").tolist()
        )
        self.count = math.prod(self.shape)
        self.value_bits = 8  # enough to hold every value, once a table has been read

    def _take(self, size: int) -> Array:
        require(size <= self._rest.size, "its packed weights are cut short")
        taken = self._rest[:size]
        self._rest = self._rest[size:]
        return taken

    def _table(self) -> tuple[Array, int]:
        """The sorted values, and the width of an index."""
        table = np.sort(self._take(int(self._take(1)[0]) or 256).view(INT8))
        return table, max(1, (len(table) - 1).bit_length())

    def _fields(self, count: int, bits: int) -> Array:
        return self._take(packed_size(count, bits))

    def dense(self) -> Weights:
        table, bits = self._table()
        packed, count = self._fields(self.count, bits), self.count
        self.value_bits = max(2, max(int(table[-1]), ~int(table[0])).bit_length() + 1)
        return Weights((count,), INT8, lambda: _looked_up(table, unpack_high_first(packed, bits, count)))

    def sparse(self, alpha: Array) -> Weights:
        """Only some weights are stored, each with its distance from the one before."""
        stored, gap_bits = int(self._take(4).view("<u4")[0]), int(self._take(1)[0])
        require(1 <= gap_bits <= 8 and self.count > 0, f"its sparse weights have gaps of {gap_bits} bits")
        gaps = self._fields(stored, gap_bits)
        table, bits = self._table()
        packed = self._fields(stored, bits)
        count = self.count
        rows = self.shape[0]

        def load() -> Array:
            positions = np.cumsum(unpack_high_first(gaps, gap_bits, stored), dtype=np.int64)
            require(not stored or positions[-1] < count, "a sparse weight lies outside its tensor")
            dense = np.zeros((rows, count // rows), INT8)
            if alpha.size == 2 * rows:  # the others are the integer nearest to a real 0
                lowest, scale = alpha[::2], alpha[1::2]
                steps = np.where(scale > 1e-6, np.trunc(-lowest / scale + np.copysign(0.5, -lowest)), 0)
                dense[:] = (steps.astype(np.int64) - 2 ** (bits - 1)).astype(INT8)[:, None]
            dense.reshape(-1)[positions] = _looked_up(np.unique(table), unpack_high_first(packed, bits, stored))
            return dense.reshape(-1)

        return Weights((count,), INT8, load)


def _looked_up(table: Array, indices: Array) -> Array:
    require(int(indices.max(initial=0)) < len(table), "the model's packed weights point outside their table")
    if np.array_equal(table, np.arange(len(table)) + int(table[0])):
        return (indices + table[:1].view(UINT8)).view(INT8)
    values: Array = table[indices]
    return values
