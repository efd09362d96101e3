"""Sparse weights: a tree with one level for each axis, dense or compressed, and then one for each block axis."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, require
from nnferry.ir.types import MAX_RANK
from nnferry.wire.flat_reader import Table

_MAX_ELEMENTS = 1 << 28  # a few bytes of a file can declare any size


def _axes(vector: Array | None) -> list[int]:
    return [] if vector is None else list(vector[: 2 * MAX_RANK + 1].tolist())


class SparseLayout:
    def __init__(self, name: str, shape: tuple[int, ...], table: Table) -> None:
        self._problem = f"the sparse layout of tensor {name} does not fit its shape"
        if math.prod(shape) > _MAX_ELEMENTS:
            raise UnsupportedError(f"sparse tensors of more than {_MAX_ELEMENTS:,} elements")
        self._shape = shape
        order, blocked = _axes(table.traversal_order), _axes(table.block_map)
        levels, rank = table.dim_metadata or (), len(shape)
        self._check(len(levels) == rank + len(blocked) and sorted(order) == list(range(len(levels))))
        self._check(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))

        # The size of each axis of the blocked tensor, and how far a step along it moves in the dense one.
        sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        for block_axis, axis in enumerate(blocked, rank):
            block = levels[order.index(block_axis)].dense_size
            self._check(block > 0 and shape[axis] % block == 0)
            sizes.append(block)
            strides.append(strides[axis])
            sizes[axis] //= block
            strides[axis] *= block

        self.stored_count = 1
        self._levels = [self._level(level, sizes[n], strides[n]) for level, n in zip(levels, order, strict=True)]

    def _check(self, condition: object) -> None:
        require(condition, self._problem)

    def _level(self, table: Table, size: int, stride: int) -> tuple[int, Array | None, Array]:
        """The stride, how many children each entry has (None: all of them), and their coordinates."""
        if table.format == "DENSE":
            self._check(table.dense_size == size)
            self.stored_count *= size
            return stride, None, np.arange(size)
        vectors = [vector and vector.values for vector in (table.array_segments, table.array_indices)]
        self._check(table.format == "SPARSE_CSR" and all(vector is not None for vector in vectors))
        segments, indices = vectors
        self._check(len(segments) == self.stored_count + 1 and segments[0] == 0 and segments[-1] == len(indices))
        counts = np.diff(segments.astype(np.int64))
        self._check((counts >= 0).all() and (counts <= size).all())
        self._check(not len(indices) or 0 <= int(indices.min()) <= int(indices.max()) < size)
        self.stored_count = len(indices)
        return stride, counts, indices

    def densify(self, values: Array) -> Array:
        places = np.zeros(1, np.int32)
        for stride, counts, indices in self._levels:
            steps = indices.astype(np.int32) * stride
            places = (places[:, None] + steps).reshape(-1) if counts is None else np.repeat(places, counts) + steps
        dense = np.zeros(math.prod(self._shape), values.dtype)
        dense[places] = values
        return dense.reshape(self._shape)
