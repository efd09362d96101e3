"""Shapes, and the operators that pass on, reshape, transpose, broadcast, join or repeat whole tensors."""

from __future__ import annotations

from typing import Any

from nnferry.errors import InvalidModelError
from nnferry.formats.mnn.reader.model import NCHW, NHWC, PACKED, checked_layout, numbers
from nnferry.formats.mnn.reader.operands import Ints, as_image, known_int, known_ints
from nnferry.formats.mnn.reader.table import NodeContext, channels_first, channels_last, reads
from nnferry.formats.mnn.reader.values import SourceValue, Tagged
from nnferry.frontend.composites.tensorflow import space_batch
from nnferry.frontend.composites.tensorflow.indexing import entries
from nnferry.ir import INT32, Builder, Dim, OpName, Value, dims, require
from nnferry.ops.movement import expand, reshape_to, size_entries, stack
from nnferry.wire.flat_reader import Table


@reads("Identity")
def identity(b: Builder, *items: SourceValue, ctx: NodeContext) -> list[Tagged]:
    return list(ctx.inputs)


@reads("Dropout", "ZeroGrad")
def unchanged(b: Builder, x: Value) -> Value:
    return x


@reads("ConvertTensor", table="TensorConvertInfo", ignores="source")
def convert_tensor(b: Builder, x: SourceValue, *, dest: str, ctx: NodeContext) -> Tagged:
    if isinstance(x, Value) and (ctx.layout() == NHWC) != (dest == NHWC):
        x = channels_last(b, x) if dest == NHWC else channels_first(b, x)
    return Tagged(x, checked_layout(dest))


@reads("Shape", table="ShapeParam")
def shape(
    b: Builder,
    x: Value,
    *,
    has_start: bool = False,
    start: int = 0,
    has_end: bool = False,
    end: int = 0,
    ctx: NodeContext,
) -> Tagged:
    layout = checked_layout(ctx.node.table.defaultDimentionFormat)
    sizes = x.shape
    if ctx.layout() == PACKED and layout == NHWC:
        sizes = channels_last(b, as_image(b, x)).shape
    return Tagged(b.value(sizes[start if has_start else None : end if has_end else None], INT32), layout)


@reads("Size")
def size(b: Builder, x: Value, *, ctx: NodeContext) -> Tagged:
    return Tagged(b.value(x.size, INT32), ctx.node.table.defaultDimentionFormat)


@reads("Rank")
def rank(b: Builder, x: Value, *, ctx: NodeContext) -> Tagged:
    return Tagged(b.value(x.rank, INT32), ctx.node.table.defaultDimentionFormat)


@reads("Reshape")
def reshape(
    b: Builder, x: Value, shape: Value | None, *, dims: Ints = (), dim_type: str = NHWC, ctx: NodeContext
) -> Value:
    through_channels_last = ctx.layout() == PACKED and dim_type == NHWC
    sizes: list[Any] = list(dims) if shape is None else entries(b, b.flatten(shape), "the shape")
    if shape is not None and through_channels_last:
        require(len(sizes) == 4, f"a packed tensor cannot take {len(sizes)} sizes in channels-last order")
        sizes = [sizes[0], sizes[3], sizes[1], sizes[2]]
    if shape is None or ctx.layout(1) != NHWC:
        sizes = [_or_copied(b, size, x.shape[axis]) if axis < x.rank else size for axis, size in enumerate(sizes)]
    if not through_channels_last:
        return _reshaped(b, x, sizes)
    return channels_first(b, _reshaped(b, channels_last(b, x), [*sizes[:1], *sizes[2:], *sizes[1:2]]))


def _or_copied(b: Builder, size: Dim | Value, own: Dim) -> Dim | Value:
    """A 0 copies the operand's size. A size read from another tensor is taken to mean itself."""
    if isinstance(size, Value):
        return b.where(b.equal(size, 0), own, size)
    return own if size == 0 else size


def _reshaped(b: Builder, x: Value, sizes: list[Any]) -> Value:
    is_open = any(isinstance(size, Value) or (isinstance(size, int) and size < 0) for size in sizes)
    return b.reshape(x, sizes) if is_open else reshape_to(b, x, sizes)


@reads("Flatten")
def flatten(b: Builder, x: Value, *, axis: int, end_axis: int) -> Value:
    start, end = (position + x.rank if position < 0 else position for position in (axis, end_axis))
    require(0 <= start <= x.rank and (end == 0 or start <= end < x.rank), f"it cannot flatten these axes of {x.type}")
    if end == 0:
        return reshape_to(b, x, [dims.product(x.shape[:start]), dims.product(x.shape[start:])])
    return reshape_to(b, x, [*x.shape[:start], dims.product(x.shape[start : end + 1]), *x.shape[end + 1 :]])


@reads("Squeeze", table="SqueezeParam")
def squeeze(b: Builder, x: Value, axes: Value | None, *, squeeze_dims: Ints = ()) -> Value:
    chosen = squeeze_dims or (() if axes is None else known_ints(axes, "axes"))
    if not chosen and not x.type.is_static:
        b.note("a Squeeze of every axis of size 1 keeps the dynamic axes, whatever their size")
    return b.squeeze(x, axes=chosen or [axis for axis, size in enumerate(x.shape) if size == 1])


@reads("Unsqueeze", table="SqueezeParam")
def unsqueeze(b: Builder, x: Value, axes: Value | None, *, squeeze_dims: Ints = ()) -> Value:
    return b.unsqueeze(x, axes=squeeze_dims or (() if axes is None else known_ints(axes, "axes")))


@reads("ExpandDims")
def expand_dims(b: Builder, x: Value, position: Value | None, *, axis: int = 0) -> Value:
    return b.unsqueeze(x, axes=[axis if position is None else known_int(position, "an axis")])


@reads("Permute", "Transpose", table="Permute Transpose")
def transpose(b: Builder, x: Value, order: Value | None, *, dims: Ints = ()) -> Value:
    perm = (dims or range(x.rank)[::-1]) if order is None else known_ints(order, "a permutation")
    return b.transpose(x, perm=[axis + x.rank if axis < 0 else axis for axis in perm])


@reads("Concat", table="Axis")
def concat(b: Builder, x: Value, *others: Value, axis: int = 0) -> Value:
    parts = [part if part.rank else b.flatten(part) for part in (x, *others)]
    highest = max(part.rank for part in parts)
    return b.concat(*[part for part in parts if part.rank == highest or part.size != 0], axis=axis)


@reads("Pack", table="PackParam")
def pack(b: Builder, x: Value, *others: Value, axis: int = 0) -> Value:
    """Shape arithmetic mixes scalars with vectors of one element."""
    return stack(b, [x, *(reshape_to(b, part, x.shape) if part.size == x.size == 1 else part for part in others)], axis)


@reads("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.tile(x, b.flatten(repeats))


@reads("BroadcastTo", table="Axis")
def broadcast_to(b: Builder, x: Value, shape: Value, *, axis: int = 0) -> Value:
    """With `axis` set, the operand's axes line up with the first ones, not the last."""
    shape = b.flatten(shape)
    if axis:
        x = b.unsqueeze(x, axes=range(x.rank, len(size_entries(shape, "the shape"))))
    return expand(b, x, shape)


@reads("DepthToSpace", "SpaceToDepth", table="DepthSpaceParam", on_images=True)
def move_depth(b: Builder, x: Value, *, block_size: int, mode: str, ctx: NodeContext) -> Value:
    op: OpName = "depth_to_space" if ctx.node.kind == "DepthToSpace" else "space_to_depth"
    return b.apply(op, x, block=block_size, depth_first=mode == "CRD")[0]


@reads("SpaceToBatchND", "BatchToSpaceND", table="SpaceBatch")
def move_batch(
    b: Builder,
    x: Value,
    block: Value | None,
    margins: Value | None,
    *,
    block_shape: Table | None = None,
    padding: Table | None = None,
    ctx: NodeContext,
) -> Value:
    if block is None or margins is None:
        if block_shape is None or padding is None:
            raise InvalidModelError("it has no block shape or no padding")
        block, margins = (b.value(numbers(blob.int32s), INT32) for blob in (block_shape, padding))
    move = space_batch.space_to_batch if ctx.node.kind == "SpaceToBatchND" else space_batch.batch_to_space
    sizes = known_ints(block, "a block shape")
    is_turned = ctx.layout() in (NCHW, PACKED)
    result = move(b, channels_last(b, x) if is_turned else x, sizes, b.reshape(margins, [len(sizes), 2]))
    return channels_first(b, result) if is_turned else result
