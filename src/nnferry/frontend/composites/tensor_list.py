"""Lists of tensors of one rank, held as the rows of one tensor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from nnferry.errors import UnsupportedError
from nnferry.ir import INT32, Builder, Dim, DType, Value, dims, require
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import slice_axis
from nnferry.support.record import Record

_UNWRITTEN = -1  # the size of an element that was never stored


def counts_up(indices: Value) -> bool:
    """Are the indices surely 0, 1, 2 and so on?"""
    if indices.is_constant:
        return indices.elements() == list(range(len(indices.elements())))
    node = indices.made_by("range")
    return node is not None and (node.input(0).scalar(), node.input(2).scalar()) == (0, 1)


def concat_rows(b: Builder, rows: Value, axis: int) -> Value:
    """Join the tensors along one of their own axes, which counts from 0."""
    stacked = move_axis(b, rows, 0, axis)
    count, size = stacked.shape[axis : axis + 2]
    return reshape_to(b, stacked, [*stacked.shape[:axis], count * size, *stacked.shape[axis + 2 :]])


def longest(b: Builder, lengths: Value) -> Value:
    """The largest of a vector's entries as a scalar, and 0 if it has none."""
    return b.reshape(b.reduce_max(b.concat(lengths, b.value([0], lengths.dtype), axis=0), axes=[0]), [])


def within_lengths(b: Builder, lengths: Value, width: Dim | Value) -> Value:
    """For each length, `width` flags of which that many are set."""
    columns = b.range(b.value(0, INT32), b.cast(b.value(width), dtype=INT32), 1)
    return b.less(columns, b.unsqueeze(lengths, axes=[-1]))


class Rows(Record):
    """A list's elements, each padded to the shape of a row. An element that was never stored is zeros.

    `sizes` has the axes of `padded` on which the elements may differ, each with an int32 vector of their own sizes.
    Rows are at least 1 long on those axes, since runtimes mishandle empty loop variables.
    """

    padded: Value
    sizes: Mapping[int, Value]

    @classmethod
    def even(cls, stacked: Value) -> Rows:
        return cls(stacked, {})

    @classmethod
    def blank(cls, b: Builder, dtype: DType, shape: Sequence[Dim | Value], uneven: Collection[int] = ()) -> Rows:
        padded = b.broadcast_to(b.value(0, dtype), [1 if axis in uneven else size for axis, size in enumerate(shape)])
        return cls(padded, {axis: b.broadcast_to(b.value(_UNWRITTEN, INT32), [padded.shape[0]]) for axis in uneven})

    @classmethod
    def split(cls, b: Builder, x: Value, lengths: Value) -> Rows:
        """The pieces of x's first axis that have these lengths."""
        require(x.rank > 0 and lengths.rank == 1, f"cannot split {x.type} into pieces of {lengths.type}")
        lengths = b.cast(lengths, dtype=INT32)
        starts = b.unsqueeze(b.cumsum(lengths, axis=0, exclusive=True), axes=[1])
        places = b.add(starts, b.range(b.value(0, INT32), b.maximum(longest(b, lengths), 1), 1))
        filled = _extended(b, x, {0: x.shape[0] + 1})
        return cls(b.gather(filled, b.minimum(places, x.shape[0]), axis=0), {1: lengths})

    @property
    def length(self) -> Dim:
        return self.padded.shape[0]

    def values(self) -> list[Value]:
        return [self.padded, *(self.sizes[axis] for axis in sorted(self.sizes))]

    def rearranged(self, move: Callable[[Value], Value]) -> Rows:
        """`move` selects or reorders along the first axis."""
        return Rows(move(self.padded), {axis: move(sizes) for axis, sizes in self.sizes.items()})

    def with_length(self, b: Builder, length: Dim | Value) -> Rows:
        """At least this many elements."""
        missing = b.maximum(b.sub(b.cast(b.value(length), dtype=INT32), self.length), 0)
        rank = self.padded.rank
        padded = b.pad(self.padded, [*[0] * rank, missing, *[0] * (rank - 1)])
        return Rows(padded, {axis: b.pad(sizes, [0, missing], _UNWRITTEN) for axis, sizes in self.sizes.items()})

    def uneven_on(self, b: Builder, axes: Collection[int]) -> Rows:
        """The same elements, with their sizes listed for these axes too."""
        added = {axis: self.padded.shape[axis] for axis in sorted(axes) if axis not in self.sizes}
        sizes = {axis: b.broadcast_to(b.value(size, INT32), [self.length]) for axis, size in added.items()}
        padded = _extended(b, self.padded, {axis: dims.maximum(size, 1) for axis, size in added.items()})
        return Rows(padded, {**self.sizes, **sizes})

    def scattered(self, b: Builder, indices: Value, new: Rows, are_alike: bool = False) -> Rows:
        """`are_alike` says that the source requires the old and the new elements to have one shape."""
        places = b.unsqueeze(indices, axes=[1])
        if are_alike and not self.sizes and not new.sizes:
            return Rows.even(b.scatter_nd(self.padded, places, new.padded))
        return self._combined(b, new, lambda old, updates: b.scatter_nd(old, places, updates))

    def followed_by(self, b: Builder, new: Rows) -> Rows:
        return self._combined(b, new, lambda old, more: b.concat(old, more, axis=0))

    def _combined(self, b: Builder, new: Rows, combine: Callable[[Value, Value], Value]) -> Rows:
        """Sizes that are not provably equal are taken to differ."""
        if self.padded.rank != new.padded.rank:
            raise UnsupportedError("a list whose elements differ in rank")
        differing = (axis for axis in range(1, self.padded.rank) if self.padded.shape[axis] != new.padded.shape[axis])
        axes = sorted({*self.sizes, *new.sizes, *differing})
        old, new = self.uneven_on(b, axes), new.uneven_on(b, axes)
        room = {axis: dims.maximum(old.padded.shape[axis], new.padded.shape[axis]) for axis in axes}
        padded = combine(_extended(b, old.padded, room), _extended(b, new.padded, room))
        return Rows(padded, {axis: combine(old.sizes[axis], new.sizes[axis]) for axis in axes})

    def all_written(self, b: Builder) -> Rows:
        """An element that was never stored takes the size of the others."""
        sizes = {axis: b.where(b.less(own, 0), longest(b, own), own) for axis, own in self.sizes.items()}
        return Rows(self.padded, sizes)

    def stacked(self, b: Builder, except_axis: int | None = None) -> Value:
        """The elements without their padding, where the source requires them to have one shape."""
        stacked = self.padded
        for axis, sizes in self.sizes.items():
            if axis != except_axis:
                stacked = slice_axis(b, stacked, axis, None, longest(b, sizes))
        return stacked

    def joined(self, b: Builder) -> tuple[Value, Value]:
        """The elements joined along their first axis, and how long each is."""
        require(self.padded.rank > 1, "cannot join scalars")
        joined = concat_rows(b, self.stacked(b, except_axis=1), 0)
        if 1 not in self.sizes:
            return joined, b.broadcast_to(b.value(self.padded.shape[1], INT32), [self.length])
        lengths = self.all_written(b).sizes[1]
        is_kept = b.flatten(within_lengths(b, lengths, self.padded.shape[1]))
        return b.gather(joined, b.squeeze(b.nonzero(is_kept), axes=[1]), axis=0), lengths


def _extended(b: Builder, x: Value, sizes: Mapping[int, Dim]) -> Value:
    """With zeros at the end of these axes, up to sizes that are no smaller than its own."""
    shape = [sizes.get(axis, size) for axis, size in enumerate(x.shape)]
    if shape == list(x.shape):
        return x
    return b.pad(x, [*[0] * x.rank, *(new - old for new, old in zip(shape, x.shape, strict=True))])
