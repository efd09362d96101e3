"""Shapes, and the operators that reshape, transpose, broadcast, join or repeat whole tensors."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.ops.convolution import channels_first, channels_last
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.complex_numbers import Complex, real_part
from nnferry.frontend.composites.tensorflow import movement, space_batch
from nnferry.frontend.operands import integer, integers, shape_of
from nnferry.ir import INT32, Array, Builder, OpName, Value
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import stack


@reads("SHAPE", ignores="out_type", numbers="raw")
def shape(b: Builder, x: Value | Complex, *, ctx: NodeContext) -> Value:
    return b.cast(b.shape(real_part(x)), dtype=ctx.dtype())


@reads("RANK", numbers="raw")
def rank(b: Builder, x: Value | Complex) -> Value:
    return b.value(real_part(x).rank, INT32)


@reads("BROADCAST_ARGS")
def broadcast_args(b: Builder, one: Value, other: Value) -> Value:
    return movement.broadcast_args(b, one, other)


@reads("RESHAPE", numbers="copies")
def reshape(b: Builder, x: Value, shape: Value | None, *, new_shape: Array | None) -> Value:
    """The option counts only if the second input is not a vector. In old files, its [0] means a scalar."""
    if shape is not None and shape.rank == 1:
        return b.reshape(x, shape_of(shape))
    sizes = [] if new_shape is None else new_shape.tolist()
    return b.reshape(x, [] if sizes == [0] else sizes)


@reads("EXPAND_DIMS", numbers="copies")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, axes=[integer(axis, "an axis")])


@reads("SQUEEZE", numbers="copies")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Array | None) -> Value:
    return movement.squeeze(b, x, [] if squeeze_dims is None else squeeze_dims.tolist())


@reads("TRANSPOSE", numbers="copies")
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, perm=[normalize_axis(axis, x.rank) for axis in integers(perm, "a permutation")])


@reads("CONCATENATION")
def concatenation(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    parts = [b.flatten(part) if part.rank == 0 else part for part in (first, *others)]
    return b.concat(*parts, axis=axis)


@reads("PACK", ignores="values_count")
def pack(b: Builder, first: Value, *others: Value, axis: int) -> Value:
    return stack(b, [first, *others], axis)


@reads("TILE", numbers="copies")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, multiples)


@reads("BROADCAST_TO", numbers="copies")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, shape_of(shape))


def _block_move(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, *, block_size: int) -> Value:
        return channels_last(b, b.apply(op, channels_first(b, x), block=block_size)[0])

    return read


reads("DEPTH_TO_SPACE", numbers="copies")(_block_move("depth_to_space"))
reads("SPACE_TO_DEPTH", numbers="copies")(_block_move("space_to_depth"))


@reads("SPACE_TO_BATCH_ND")
def space_to_batch(b: Builder, x: Value, block: Value, paddings: Value) -> Value:
    return space_batch.space_to_batch(b, x, integers(block, "a block shape"), paddings)


@reads("BATCH_TO_SPACE_ND", numbers="copies")
def batch_to_space(b: Builder, x: Value, block: Value, crops: Value) -> Value:
    return space_batch.batch_to_space(b, x, integers(block, "a block shape"), crops)
