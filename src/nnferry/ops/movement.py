"""Ops that rearrange, join or generate elements without computing on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.ir import (
    INT64,
    Array,
    AxisRule,
    Builder,
    Dim,
    Operand,
    Shape,
    ShapeError,
    Sym,
    TensorType,
    Value,
    dims,
    op,
    require,
)
from nnferry.ir.types import broadcast_shapes, format_shape, same_size
from nnferry.ops.elementwise import ANY, ELEMENTWISE, INTEGERS, NUMBERS, check_operands


def size_entries(vector: Value, what: str, count: int | None = None) -> list[Any]:
    """The entries of an integer vector operand: ints, symbolic sizes, or None where unknown."""
    check_operands(INTEGERS, vector)
    length = vector.shape[0] if vector.rank == 1 else None
    if not isinstance(length, int) or length > 64:
        raise ShapeError(f"{what} must be a short vector of known length, not {vector.type}")
    if count is not None and count != length:
        raise ShapeError(f"{what} must have {count} entries, not {length}")
    return vector.elements()


def or_fresh(size: Dim | None) -> Dim:
    return dims.fresh() if size is None else size


@op("shape", evaluate=lambda x: np.array(x.shape, INT64))
def shape(x: Value) -> TensorType:
    return TensorType(INT64, (x.rank,))


shape.propagate_values(lambda x: np.array(x.shape, object))


def _reshaped(x: Value, shape: Value) -> Shape:
    entries = size_entries(shape, "the shape")
    if all(type(entry) is int and entry >= 0 for entry in entries) and math.prod(entries) == x.size:
        return tuple(entries)  # the usual case, kept quick
    mismatch = f"cannot reshape {format_shape(x.shape)} to {format_shape(entries)}"
    require(entries.count(-1) <= 1 and all(not isinstance(e, int) or e >= -1 for e in entries), mismatch)
    # A size that might be -1 at run time says nothing yet.
    entries = [None if isinstance(e, Sym) and dims.bounds(e)[0] <= -1 and e not in x.shape else e for e in entries]
    open_axes = [axis for axis, entry in enumerate(entries) if entry is None or entry == -1]
    given = dims.product(entry for axis, entry in enumerate(entries) if axis not in open_axes)
    if not open_axes:
        require(not dims.surely_different(x.size, given), f"{mismatch}: {x.size} elements against {given}")
    elif len(open_axes) == 1 and given != 0:
        remainder = x.size % given
        require(not isinstance(remainder, int) or remainder == 0, f"{mismatch}: {given} does not divide {x.size}")
        entries[open_axes[0]] = x.size // given
    else:
        require(given != 0 or -1 not in entries, f"{mismatch}: -1 is ambiguous beside 0")
        entries = [dims.fresh() if axis in open_axes else entry for axis, entry in enumerate(entries)]
    return tuple(entries)


@op("reshape", reshapes=True, index_operands=(1,), moves_data=True, evaluate=lambda x, shape: x.reshape(shape))
def reshape(x: Value, shape: Value) -> TensorType:
    """One entry may be -1. A 0 is a size of 0: it copies nothing."""
    return x.type.with_shape(_reshaped(x, shape))


reshape.identity_when(lambda x, shape: shape.shape == (x.rank,) and _reshaped(x, shape) == x.shape)


def reshape_to(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """Reshape to sizes that may be symbolic, through a constant shape where one -1 can stand for them."""
    if sum(isinstance(size, Sym) for size in shape) == 1 and 0 not in shape:
        result = b.reshape(x, [-1 if isinstance(size, Sym) else size for size in shape])
        if result.producer is not None and result is not x:
            result.type = result.type.with_shape(
                size if isinstance(size, int) else told for size, told in zip(result.shape, shape, strict=True)
            )
        return result
    return b.reshape(x, list(shape))


def _squeezed(x: Value, axes: tuple[int, ...]) -> Shape:
    return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


@op("squeeze", reshapes=True, moves_data=True, evaluate=lambda x, *, axes: x.squeeze(axes))
def squeeze(x: Value, *, axes: tuple[int, ...]) -> TensorType:
    for axis in axes:
        require(
            not dims.surely_different(x.shape[axis], 1), f"cannot drop axis {axis}: its size is {x.shape[axis]}, not 1"
        )
    return x.type.with_shape(_squeezed(x, axes))


squeeze.identity_when(lambda x, *, axes: not axes)
squeeze.expansion(lambda b, x, *, axes: reshape_to(b, x, _squeezed(x, axes)))


def _unsqueezed(x: Value, axes: tuple[int, ...]) -> Shape:
    sizes = iter(x.shape)
    return tuple(1 if axis in axes else next(sizes) for axis in range(x.rank + len(axes)))


@op("unsqueeze", reshapes=True, inserts_axes=True, moves_data=True, evaluate=lambda x, *, axes: np.expand_dims(x, axes))
def unsqueeze(x: Value, *, axes: tuple[int, ...]) -> TensorType:
    """`axes` count in the result."""
    return x.type.with_shape(_unsqueezed(x, axes))


unsqueeze.identity_when(lambda x, *, axes: not axes)
unsqueeze.expansion(lambda b, x, *, axes: reshape_to(b, x, _unsqueezed(x, axes)))


def with_rank(b: Builder, x: Value, rank: int) -> Value:
    """Add the leading axes that broadcasting implies."""
    return b.unsqueeze(x, axes=range(rank - x.rank))


def along_axis(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Shape a vector to broadcast along one axis of a tensor of this rank."""
    return b.unsqueeze(vector, axes=range(1, rank - axis % rank))


@op("transpose", moves_data=True, evaluate=lambda x, *, perm: x.transpose(perm))
def transpose(x: Value, *, perm: tuple[int, ...]) -> TensorType:
    require(sorted(perm) == list(range(x.rank)), f"{list(perm)} is not a permutation of {x.rank} axes")
    return x.type.with_shape(x.shape[axis] for axis in perm)


transpose.identity_when(lambda x, *, perm: perm == tuple(range(x.rank)))


def inverse_permutation(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def consecutive_runs(perm: Sequence[int]) -> list[list[int]]:
    """The runs of axes that a permutation keeps together, in the result's order."""
    runs: list[list[int]] = []
    for axis in perm:
        if runs and runs[-1][-1] + 1 == axis:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return b.transpose(x, perm=perm)


@op("concat", axis_rule=ELEMENTWISE, moves_data=True, evaluate=lambda *parts, axis: np.concatenate(parts, axis))
def concat(*parts: Value, axis: int) -> TensorType:
    check_operands(ANY, *parts)
    sizes = list(parts[0].shape)
    for part in parts[1:]:
        require(part.rank == len(sizes), f"cannot join {format_shape(parts[0].shape)} and {format_shape(part.shape)}")
        for index, size in enumerate(part.shape):
            if index == axis:
                sizes[index] += size
            else:
                sizes[index] = same_size(sizes[index], size, f"the sizes of axis {index}")
    shared = all(part.type.quant == parts[0].type.quant for part in parts)
    return parts[0].type.with_shape(sizes) if shared else TensorType(parts[0].dtype, tuple(sizes))


concat.identity_when(lambda *parts, axis: len(parts) == 1)


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    return b.concat(*(b.unsqueeze(part, axes=[axis]) for part in parts), axis=axis)


@op("tile", axis_rule=AxisRule(per_axis=(1,)), index_operands=(1,), moves_data=True, evaluate=np.tile)
def tile(x: Value, repeats: Value) -> TensorType:
    counts = size_entries(repeats, "the repeats", x.rank)
    return x.type.with_shape(dims.fresh() if n is None else size * n for size, n in zip(x.shape, counts, strict=True))


tile.identity_when(lambda x, repeats: all(count == 1 for count in repeats.elements()))


@tile.expansion
def _(b: Builder, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(entries_as_operands(b, repeats)):
        if count != 1:
            x = b.gather(x, b.mod(b.range(0, b.mul(count, x.shape[axis]), 1), x.shape[axis]), axis=axis)
    return x


def entries_as_operands(b: Builder, vector: Value) -> list[Any]:
    """A short vector's entries: Python numbers where they are constant, else scalar values."""
    return [
        b.gather(vector, index, axis=0) if entry is None or isinstance(entry, Sym) else entry
        for index, entry in enumerate(vector.elements())
    ]


@op("broadcast_to", axis_rule=AxisRule(per_axis=(1,)), index_operands=(1,), moves_data=True)
def broadcast_to(x: Value, shape: Value) -> TensorType:
    """`shape` is the result's whole shape, as in NumPy. For ONNX's two-way rule, see `expand`."""
    entries = size_entries(shape, "the shape")
    require(len(entries) >= x.rank, f"cannot broadcast {format_shape(x.shape)} to {format_shape(entries)}")
    sizes = [or_fresh(entry) for entry in entries]
    for axis, size in enumerate(x.shape, len(sizes) - x.rank):
        if isinstance(size, int) and size != 1:
            sizes[axis] = same_size(sizes[axis], size, "a size and the size that it is broadcast to")
    return x.type.with_shape(sizes)


broadcast_to.reference(lambda x, shape: np.broadcast_to(x, tuple(shape)))
broadcast_to.identity_when(lambda x, shape: tuple(shape.elements()) == x.shape)


@broadcast_to.expansion
def _(b: Builder, x: Value, shape: Value) -> Value:
    wanted = entries_as_operands(b, shape)
    known = shape.elements()
    x = with_rank(b, x, len(wanted))
    repeats = []
    for have, size, entry in zip(x.shape, wanted, known, strict=True):
        if have == 1:
            repeats.append(size)
        elif isinstance(have, int) or have == entry:
            repeats.append(1)
        else:
            repeats.append(b.where(b.equal(have, 1), size, 1))
    return b.tile(x, repeats)


def expand(b: Builder, x: Value, shape: Operand) -> Value:
    """Broadcast x and a shape against each other: a 1 in the shape keeps x's size."""
    shape = b.value(shape)
    entries = size_entries(shape, "the shape")
    if all(entry is not None for entry in entries):
        return b.broadcast_to(x, list(broadcast_shapes(x.shape, entries)))
    wanted = [1] * (x.rank - len(entries)) + entries_as_operands(b, shape)
    x = with_rank(b, x, len(wanted))
    sizes = []
    for have, size in zip(x.shape, wanted, strict=True):
        if have == 1:
            sizes.append(size)
        elif isinstance(have, int):
            sizes.append(have)
        else:
            sizes.append(b.where(b.equal(size, 1), have, size))
    return b.broadcast_to(x, sizes)


@op(
    "range",
    evaluate=lambda start, limit, step: start + step * np.arange(_range_length(start, limit, step), dtype=start.dtype),
)
def value_range(start: Value, limit: Value, step: Value) -> TensorType:
    check_operands(NUMBERS, start, limit, step)
    require(start.rank == limit.rank == step.rank == 0, "a range takes three scalars")
    first, last, stride = (value.elements()[0] for value in (start, limit, step))
    require(stride != 0, "a range's step cannot be 0")
    if start.is_constant and limit.is_constant and step.is_constant:
        return TensorType(start.dtype, (_range_length(start.array(), limit.array(), step.array()),))
    if first is None or last is None or not isinstance(stride, int) or start.is_float:
        return TensorType(start.dtype, (dims.fresh(),))
    span = last - first if stride > 0 else first - last
    return TensorType(start.dtype, (dims.maximum(dims.ceil_div(span, abs(stride)), 0),))


def _range_length(start: Array, limit: Array, step: Array) -> int:
    if start.dtype.kind != "f":
        span = int(limit) - int(start) if step > 0 else int(start) - int(limit)
        return max(0, dims.ceil_div(span, abs(int(step))))
    count = np.ceil((limit - start) / step)
    require(np.isfinite(count), "a range must be finite")
    return max(0, int(count))


@op("depth_to_space")
def depth_to_space(x: Value, *, block: int, depth_first: bool = False) -> TensorType:
    """Channels are ordered (row, column, depth), or with `depth_first` (depth, row, column) as in pixel shuffle."""
    require(x.rank == 4 and block > 0, f"needs rank 4 and a positive block size, not rank {x.rank} and {block}")
    batch, channels, height, width = x.shape
    require(isinstance(channels, Sym) or channels % block**2 == 0, f"{block**2} does not divide {channels} channels")
    return x.type.with_shape((batch, channels // block**2, height * block, width * block))


@depth_to_space.expansion
def _(b: Builder, x: Value, *, block: int, depth_first: bool) -> Value:
    batch, channels, height, width = x.shape
    depth = channels // block**2
    parts = [depth, block, block] if depth_first else [block, block, depth]
    perm = (0, 1, 4, 2, 5, 3) if depth_first else (0, 3, 4, 1, 5, 2)
    x = b.transpose(reshape_to(b, x, [batch, *parts, height, width]), perm=perm)
    return reshape_to(b, x, [batch, depth, height * block, width * block])


@op("space_to_depth")
def space_to_depth(x: Value, *, block: int, depth_first: bool = False) -> TensorType:
    """The inverse of depth_to_space."""
    require(x.rank == 4 and block > 0, f"needs rank 4 and a positive block size, not rank {x.rank} and {block}")
    batch, channels, height, width = x.shape
    require(
        all(isinstance(s, Sym) or s % block == 0 for s in (height, width)),
        f"{block} does not divide {height} and {width}",
    )
    return x.type.with_shape((batch, channels * block**2, height // block, width // block))


@space_to_depth.expansion
def _(b: Builder, x: Value, *, block: int, depth_first: bool) -> Value:
    batch, channels, height, width = x.shape
    x = reshape_to(b, x, [batch, channels, height // block, block, width // block, block])
    x = b.transpose(x, perm=(0, 1, 3, 5, 2, 4) if depth_first else (0, 3, 5, 1, 2, 4))
    return reshape_to(b, x, [batch, channels * block**2, height // block, width // block])
