"""Shapes, and the operators that pass on, reshape, transpose, broadcast, join or repeat whole tensors."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Ints
from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.ops.convolution import Layout
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import PartialShape
from nnferry.formats.tensorflow.reader.values import SourceValue, TensorList
from nnferry.frontend.composites.complex_numbers import Complex, real_part
from nnferry.frontend.composites.tensorflow import movement, space_batch
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.operands import axis_of, integer, integers
from nnferry.ir import INT32, Builder, DType, OpName, Value, dims, require
from nnferry.ir.types import format_shape, normalize_axis
from nnferry.ops.movement import reshape_to, stack


@reads("Shape")
def shape(b: Builder, x: Value | Complex | TensorList, *, out_type: DType = INT32) -> Value:
    if isinstance(x, TensorList):
        if x.dtype is not None:
            raise UnsupportedError("this operator on a tensor list")
        return b.value([x.length], out_type)  # a vector of variants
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


@reads("Tile", linear=True)
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, multiples)


@reads("BroadcastTo", linear=True)
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, shape_of(b, shape))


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


@reads("Identity", "RefIdentity", "Snapshot", "StopGradient", "DeepCopy", "GuaranteeConst", "DebugGradientIdentity")
@reads("PreventGradient", "CheckNumerics", "CheckNumericsV2", ignores="message")
def identity(b: Builder, x: SourceValue) -> SourceValue:
    return x


@reads("Print", ignores="message first_n summarize")
def printed(b: Builder, x: SourceValue, *shown: SourceValue) -> SourceValue:
    return x


@reads("PlaceholderWithDefault", ignores="dtype shape")
def default(b: Builder, x: Value) -> Value:
    if x.is_constant:
        b.note(f"{b.source} keeps its default value; name it with --input to feed it")
    return x


def _block_move(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
        layout = Layout.of(x, data_format, 4)
        return layout.leave(b, b.apply(op, layout.enter(b, x), block=block_size)[0])

    return read


reads("DepthToSpace")(_block_move("depth_to_space"))
reads("SpaceToDepth")(_block_move("space_to_depth"))
