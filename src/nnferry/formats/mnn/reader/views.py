"""Strided views of flat tensors, turned back into slices, transposes and concatenations wherever they allow it."""

from __future__ import annotations

import itertools
import math

from nnferry.errors import UnsupportedError
from nnferry.ir import INT32, Builder, DType, TensorType, Value, require
from nnferry.ops.movement import along_axis, inverse_permutation
from nnferry.ops.slicing import slice_axis
from nnferry.support.record import Record

_MOST_INDEXED = 2**26  # elements
_REDUCTIONS = {None: "none", "ADD": "add", "MUL": "mul", "MAXIMUM": "max", "MINIMUM": "min"}


class View(Record):
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    starts: Value | None = None  # a further offset for each position along the first axis, known only at run time

    def without(self, axis: int) -> View:
        sizes, strides = (part[:axis] + part[axis + 1 :] for part in (self.sizes, self.strides))
        return View(self.offset, sizes, strides, self.starts)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def moving_axes(self) -> list[int]:
        """The axes along which the position changes, the widest steps first."""
        axes = [axis for axis, size in enumerate(self.sizes) if size > 1 and self.strides[axis]]
        return sorted(axes, key=lambda axis: -abs(self.strides[axis]))

    def check(self, size: int) -> None:
        reaches = [(count - 1) * stride for count, stride in zip(self.sizes, self.strides, strict=True)]
        low, high = (self.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        require(min(self.sizes) > 0 and low >= 0 and high < size, f"a region leaves its tensor of {size} elements")

    def positions(self, b: Builder) -> Value:
        if self.count > _MOST_INDEXED:
            raise UnsupportedError(f"an irregular region of more than {_MOST_INDEXED:,} elements")
        rank, total = len(self.sizes), b.value(self.offset, INT32)
        for axis, (size, stride) in enumerate(zip(self.sizes, self.strides, strict=True)):
            total = b.add(total, along_axis(b, b.mul(b.cast(b.range(0, size, 1), dtype=INT32), stride), axis, rank))
        return total if self.starts is None else b.add(total, along_axis(b, self.starts, 0, rank))

    def read(self, b: Builder, x: Value) -> Value:
        if not isinstance(size := x.size, int):
            raise UnsupportedError("a dynamic operand (pin the shapes with --input)")
        self.check(size)
        flat, axes = b.flatten(x), self.moving_axes
        steps = [self.strides[axis] for axis in axes]
        is_nested = all(
            inner > 0 and outer % inner == 0 and self.sizes[axis] * inner <= outer
            for outer, inner, axis in zip(steps, steps[1:], axes[1:], strict=False)
        )
        if self.starts is not None or not is_nested or min(steps, default=1) < 0:
            return b.gather(flat, self.positions(b), axis=0)
        taken = self._cut_out(b, flat, size, axes, steps)
        ordered = b.transpose(b.reshape(taken, [self.sizes[axis] for axis in axes]), perm=_ranks(axes))
        lined_up = b.reshape(ordered, [count if axis in axes else 1 for axis, count in enumerate(self.sizes)])
        return b.broadcast_to(lined_up, self.sizes)

    def _cut_out(self, b: Builder, flat: Value, size: int, axes: list[int], steps: list[int]) -> Value:
        """See the data as a grid with these strides, and slice each of its axes."""
        if not axes:
            return slice_axis(b, flat, 0, self.offset, self.offset + 1)
        grid = [*(outer // inner for outer, inner in itertools.pairwise(steps)), steps[-1]]
        counts = [*(self.sizes[axis] for axis in axes), 1]
        starts = [self.offset // step % length for step, length in zip([*steps[1:], 1], grid, strict=True)]
        if any(start + count > length for start, count, length in zip(starts, counts[1:], grid, strict=True)):
            starts, origin = [0] * len(grid), self.offset
        else:
            origin = self.offset - self.offset % steps[0]
        end = origin + counts[0] * steps[0]
        block = slice_axis(b, flat, 0, origin, end)
        block = b.reshape(b.pad(block, [0, end - size]) if end > size else block, [counts[0], *grid])
        for axis, (start, count) in enumerate(zip(starts, counts[1:], strict=True), 1):
            block = slice_axis(b, block, axis, start, start + count)
        return block


def _ranks(axes: list[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


class Canvas:
    """A tensor that starts as zeros and is written region by region."""

    def __init__(self, shape: tuple[int, ...], dtype: DType) -> None:
        TensorType(dtype, shape).check_limits()
        self._shape = shape
        self._dtype = dtype
        self._size = math.prod(shape)
        self._flat: Value | None = None
        self._rows: list[tuple[int, int, Value]] = []  # the first column, the one past the last, and [rows, columns]

    def write(self, b: Builder, view: View, values: Value, operation: str | None = None) -> None:
        view.check(self._size)
        require(values.dtype == self._dtype, f"it writes {values.dtype.name} into {self._dtype.name}")
        if operation == "SUB":
            operation, values = "ADD", b.neg(values)
        if operation not in _REDUCTIONS:
            raise UnsupportedError(f"results that are combined by {operation}")
        if operation is None and self._flat is None and self._add_columns(b, view, values):
            return
        places = b.reshape(view.positions(b), [-1, 1])
        self._flat = b.scatter_nd(b.flatten(self.value(b)), places, b.flatten(values), reduction=_REDUCTIONS[operation])

    def _add_columns(self, b: Builder, view: View, values: Value) -> bool:
        """Keep a region as a block of columns, if it is one and lies after the others: that is a concatenation."""
        axes = view.moving_axes
        if view.starts is not None or math.prod(view.sizes[axis] for axis in axes) != view.count:
            return False
        runs = [[1, 1]]  # sizes and strides, innermost first, with adjoining axes merged
        for axis in reversed(axes):
            if view.strides[axis] == math.prod(runs[-1]):
                runs[-1][0] *= view.sizes[axis]
            else:
                runs.append([view.sizes[axis], view.strides[axis]])
        columns, (rows, width) = runs[0][0], runs[1] if len(runs) > 1 else (1, self._size)
        if len(runs) > 2 or rows * width != self._size or view.offset + columns > width:
            return False
        if self._rows and (self._rows[-1][1] > view.offset or self._rows[-1][2].shape[0] != rows):
            return False
        squeezed = b.reshape(values, [view.sizes[axis] for axis in sorted(axes)])
        block = b.reshape(b.transpose(squeezed, perm=inverse_permutation(_ranks(axes))), [rows, columns])
        self._rows.append((view.offset, view.offset + columns, block))
        return True

    def value(self, b: Builder) -> Value:
        if self._flat is not None:
            return b.reshape(self._flat, self._shape)
        if not self._rows:
            return b.broadcast_to(b.value(0, self._dtype), self._shape)
        width = self._size // self._rows[0][2].type.static_shape[0]
        nexts = [*(start for start, *_ in self._rows[1:]), width]
        blocks = [
            b.pad(block, [0, start if start == self._rows[0][0] else 0, 0, following - end])
            for (start, end, block), following in zip(self._rows, nexts, strict=True)
        ]
        return b.reshape(b.concat(*blocks, axis=1), self._shape)
