"""TensorFlow's conventions for shaping and splitting tensors, which TFLite shares."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.frontend.operands import are_static, axis_of, size_of
from nnferry.ir import INT32, Builder, Dim, Sym, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.elementwise import INTEGERS, check_operands
from nnferry.ops.movement import reshape_to, size_entries
from nnferry.ops.slicing import slice_axis


def broadcast_args(b: Builder, one: Value, other: Value) -> Value:
    """The shape that two shapes broadcast to."""
    length = max(len(size_entries(vector, "a shape")) for vector in (one, other))
    one, other = (b.value([*[1] * (length - len(x.elements())), x], x.dtype) for x in (one, other))
    return b.where(b.equal(one, 1), other, one)


def squeeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Without axes, every axis of size 1 is dropped."""
    if axes:
        return b.squeeze(x, axes=sorted({normalize_axis(axis, x.rank) for axis in axes}))
    if any(isinstance(size, Sym) and not dims.surely_different(size, 1) for size in x.shape):
        raise UnsupportedError("a squeeze without axes, whose rank depends on a dynamic size (pin it with --input)")
    return b.squeeze(x, axes=[axis for axis, size in enumerate(x.shape) if size == 1])


def unpack(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    return [b.squeeze(part, axes=[axis]) for part in _split(b, x, normalize_axis(axis, x.rank), [1] * count)]


def split_evenly(b: Builder, x: Value, axis: Value, count: int) -> list[Value]:
    along = axis_of(axis, x.rank)
    return _split(b, x, along, [x.shape[along] // count] * count)


def split_by_sizes(b: Builder, x: Value, sizes: Value, axis: Value, count: int) -> list[Value]:
    """A size of -1 takes what the others leave."""
    along = axis_of(axis, x.rank)
    check_operands(INTEGERS, sizes)
    require(sizes.shape == (count,), f"it needs {count} sizes, not {sizes.type}")
    rest = b.sub(x.shape[along], b.reduce_sum(b.maximum(sizes, 0), axes=[0]))
    sizes = b.where(b.equal(sizes, -1), rest, sizes)
    return _split(b, x, along, [size_of(b, b.gather(sizes, index, axis=0)) for index in range(count)])


def _split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim | Value]) -> list[Value]:
    """Slices serve dynamic sizes, and keep what is known of a shape's entries."""
    if are_static(sizes):
        parts = b.emit("split", x, axis=axis, sizes=sizes)
        if x.tracked is None:
            return parts
    ends = itertools.accumulate((b.cast(b.value(size), dtype=INT32) for size in (0, *sizes)), b.add)
    return [slice_axis(b, x, axis, *bounds) for bounds in itertools.pairwise(ends)]


def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = b.unsqueeze(indices, axes=range(indices.rank, 2))
    return b.scatter_nd(b.broadcast_to(default, shape), indices, b.broadcast_to(values, [indices.shape[0]]))


def fit_rows(b: Builder, x: Value, length: Dim | Value) -> Value:
    """Cut or padded to this many rows. Padding first keeps the size static where the length is."""
    if x.shape[0] == length:
        return x
    padded = b.pad(x, [*[0] * x.rank, length, *[0] * (x.rank - 1)])
    cut = slice_axis(b, padded, 0, None, length)
    return cut if isinstance(length, Value) else reshape_to(b, cut, [length, *x.shape[1:]])
