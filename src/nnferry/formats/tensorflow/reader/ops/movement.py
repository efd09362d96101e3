"""Shapes, and the operators that make, join, split, pad or rearrange tensors."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tensorflow.reader.attributes import Ints
from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import PartialShape
from nnferry.frontend.composites.complex_numbers import Complex, real_part
from nnferry.frontend.composites.tensorflow import movement, space_batch
from nnferry.frontend.composites.tensorflow.indexing import pad_pairs, positions
from nnferry.frontend.operands import axis_of, check_choice, integer, integers
from nnferry.ir import INT32, Builder, DType, Value, dims, require
from nnferry.ir.types import format_shape, normalize_axis
from nnferry.ops.movement import reshape_to, stack
from nnferry.ops.slicing import flip, slice_axis

_MAX_RESULTS = 1 << 16


@reads("Shape")
def shape(b: Builder, x: Value | Complex, *, out_type: DType = INT32) -> Value:
    return b.cast(b.shape(real_part(x)), dtype=out_type)


@reads("ShapeN")
def shapes(b: Builder, *xs: Value | Complex, out_type: DType = INT32) -> list[Value]:
    return [shape(b, x, out_type=out_type) for x in xs]


@reads("Size")
def size(b: Builder, x: Value | Complex, *, out_type: DType = INT32) -> Value:
    return b.value(real_part(x).size, out_type)


@reads("Rank")
def rank(b: Builder, x: Value | Complex) -> Value:
    return b.value(real_part(x).rank, INT32)


@reads("BroadcastArgs")
def broadcast_args(b: Builder, one: Value, other: Value) -> Value:
    return movement.broadcast_args(b, one, other)


@reads("EnsureShape", linear=True)
def ensure_shape(b: Builder, x: Value, *, shape: PartialShape) -> Value:
    if shape is None:
        return x
    require(len(shape) == x.rank, f"{x.type} does not have the shape {format_shape(shape)}")
    sizes = [found if told is None else told for found, told in zip(x.shape, shape, strict=True)]
    require(not any(map(dims.surely_different, sizes, x.shape)), f"{x.type} is not of shape {format_shape(shape)}")
    return reshape_to(b, x, sizes)


@reads("Reshape", linear=True)
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    return b.reshape(x, shape_of(b, shape))


@reads("ExpandDims", linear=True)
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, axes=[integer(axis, "an axis")])


@reads("Squeeze", linear=True)
def squeeze(b: Builder, x: Value, *, squeeze_dims: Ints = ()) -> Value:
    return movement.squeeze(b, x, squeeze_dims)


@reads("Transpose", linear=True)
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in integers(perm, "a permutation")])


@reads("InvertPermutation")
def invert_permutation(b: Builder, x: Value) -> Value:
    require(x.rank == 1, f"a permutation is a vector, not {x.type}")
    places = b.cast(positions(b, x.shape[0]), dtype=x.dtype)
    return b.scatter_nd(places, b.unsqueeze(x, axes=[1]), places)


@reads("ConcatV2", linear=True)
def concat_v2(b: Builder, first: Value, second: Value, *others: Value) -> Value:
    operands = [first, second, *others]
    return concat(b, operands[-1], *operands[:-1])


@reads("Concat", linear=True)
def concat(b: Builder, axis: Value, first: Value, *others: Value) -> Value:
    parts = [b.flatten(part) if part.rank == 0 else part for part in (first, *others)]  # as old graphs allow
    along = axis_of(axis, parts[0].rank)
    filled = [part for part in parts if part.rank != parts[0].rank or part.shape[along] != 0]
    return b.concat(*(filled or parts), axis=along)


@reads("Pack", linear=True)
def pack(b: Builder, first: Value, *others: Value, axis: int = 0) -> Value:
    return stack(b, [first, *others], axis)


@reads("Unpack", linear=True)
def unpack(b: Builder, x: Value, *, num: int, axis: int = 0) -> list[Value]:
    require(0 < num <= _MAX_RESULTS, f"cannot unpack into {num} tensors")
    return movement.unpack(b, x, axis, num)


@reads("Split", linear=True)
def split(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    require(0 < num_split <= _MAX_RESULTS, f"cannot split into {num_split} tensors")
    return movement.split_evenly(b, x, axis, num_split)


@reads("SplitV", linear=True)
def split_v(b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    return movement.split_by_sizes(b, x, sizes, axis, num_split)


@reads("Tile", linear=True)
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, multiples)


@reads("BroadcastTo", linear=True)
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, shape_of(b, shape))


@reads("Fill", ignores="index_type", linear=True)
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(b.reshape(value, []), shape_of(b, shape))


@reads("Empty", ignores="init")
def empty(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return fill(b, shape, b.value(0, dtype))


@reads("ZerosLike", linear=True)
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), list(x.shape))


@reads("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(1, x.dtype), list(x.shape))


@reads("Range")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(*(b.reshape(value, []) for value in (start, limit, step)))


@reads("LinSpace")
def lin_space(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    step = b.div(b.sub(stop, start), b.cast(b.maximum(b.sub(count, 1), 1), dtype=start.dtype))
    return b.add(b.mul(b.cast(positions(b, count), dtype=start.dtype), step), start)


@reads("Pad", "PadV2", linear=True)
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return b.pad(x, pad_pairs(b, paddings, x.rank), None if fill is None else b.reshape(fill, []))


@reads("MirrorPad", linear=True)
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    check_choice("mode", mode, ("REFLECT", "SYMMETRIC"))
    return b.pad(x, pad_pairs(b, paddings, x.rank), mode=mode.lower())


@reads("ReverseV2", linear=True)
def reverse_v2(b: Builder, x: Value, axes: Value) -> Value:
    listed = integers(axes, "axes")
    return flip(b, x, listed) if listed else x


@reads("Reverse", linear=True)
def reverse(b: Builder, x: Value, flags: Value) -> Value:
    return reverse_v2(b, x, b.value(np.flatnonzero(integers(b.cast(flags, dtype=INT32), "axes"))))


@reads("Roll", linear=True)
def roll(b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    listed = [normalize_axis(axis, x.rank) for axis in integers(axes, "axes")]
    for index, axis in enumerate(listed):
        if x.shape[axis] != 0:
            cut = b.mod(b.neg(b.gather(b.flatten(shifts), index, axis=0)), x.shape[axis])
            if cut.scalar() != 0:
                x = b.concat(slice_axis(b, x, axis, cut), slice_axis(b, x, axis, None, cut), axis=axis)
    return x


@reads("SpaceToBatchND")
def space_to_batch_nd(b: Builder, x: Value, block: Value, paddings: Value) -> Value:
    return space_batch.space_to_batch(b, x, integers(block, "a block shape"), paddings)


@reads("BatchToSpaceND")
def batch_to_space_nd(b: Builder, x: Value, block: Value, crops: Value) -> Value:
    return space_batch.batch_to_space(b, x, integers(block, "a block shape"), crops)


@reads("SpaceToBatch")
def space_to_batch(b: Builder, x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_batch.space_to_batch(b, x, [block_size] * 2, paddings)


@reads("BatchToSpace")
def batch_to_space(b: Builder, x: Value, crops: Value, *, block_size: int) -> Value:
    return space_batch.batch_to_space(b, x, [block_size] * 2, crops)
