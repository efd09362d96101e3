"""Shapes, and the operators that make, join, split, pad or rearrange tensors."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.complex_numbers import Complex, real_part
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import pad_pairs
from nnferry.frontend.composites.tensorflow.random import draw, draw_classes
from nnferry.frontend.operands import axes_of, integer, integers, scalar, shape_of
from nnferry.ir import INT32, Array, Builder, Value, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to, stack
from nnferry.ops.slicing import flip, slice_axis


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


@reads("UNPACK", ignores="num", numbers="copies")
def unpack(b: Builder, x: Value, *, axis: int, ctx: NodeContext) -> list[Value]:
    return movement.unpack(b, x, axis, _part_count(ctx))


@reads("SPLIT", ignores="num_splits", numbers="copies")
def split(b: Builder, axis: Value, x: Value, *, ctx: NodeContext) -> list[Value]:
    return movement.split_evenly(b, x, axis, _part_count(ctx))


@reads("SPLIT_V", ignores="num_splits", numbers="copies")
def split_v(b: Builder, x: Value, sizes: Value, axis: Value, *, ctx: NodeContext) -> list[Value]:
    return movement.split_by_sizes(b, x, sizes, axis, _part_count(ctx))


def _part_count(ctx: NodeContext) -> int:
    require(ctx.step.outputs, "it has no outputs")
    return len(ctx.step.outputs)


@reads("TILE", numbers="copies")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return b.tile(x, multiples)


@reads("BROADCAST_TO", numbers="copies")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast_to(x, shape_of(shape))


@reads("FILL", numbers="copies")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(scalar(b, value), shape_of(shape))


@reads("ZEROS_LIKE")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), list(x.shape))


@reads("RANGE")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(*(scalar(b, value) for value in (start, limit, step)))


@reads("PAD", "PADV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None) -> Value:
    return b.pad(x, pad_pairs(b, paddings, x.rank), None if fill is None else scalar(b, fill))


@reads("MIRROR_PAD", numbers="copies")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    return b.pad(x, pad_pairs(b, paddings, x.rank), mode=mode.lower())


@reads("DILATE")
def dilate(b: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    """Put dilation - 1 copies of `fill` between neighbours."""
    steps = integers(dilations, "dilations")
    require(len(steps) == x.rank and min(steps, default=1) > 0, f"dilations {steps} do not fit {x.type}")
    for axis, step in enumerate(steps):
        if step > 1:
            pads = [(step - 1) * (place == x.rank + axis + 2) for place in range(2 * x.rank + 2)]
            spaced = b.pad(b.unsqueeze(x, axes=[axis + 1]), pads, scalar(b, fill))
            merged = reshape_to(b, spaced, [*x.shape[:axis], x.shape[axis] * step, *x.shape[axis + 1 :]])
            x = slice_axis(b, merged, axis, None, 1 - step)
    return x


@reads("REVERSE_V2", numbers="copies")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    listed = axes_of(axes, x.rank)
    return flip(b, x, listed) if listed else x


def _random(op: str) -> Callable[..., Value]:
    def read(b: Builder, shape: Value) -> Value:
        return draw(b, op, shape)

    return read


reads("RANDOM_UNIFORM", options="Random", ignores="seed seed2")(_random("random_uniform"))
reads("RANDOM_STANDARD_NORMAL", options="Random", ignores="seed seed2")(_random("random_normal"))


@reads("MULTINOMIAL", options="Random", ignores="seed seed2")
def multinomial(b: Builder, logits: Value, count: Value, *, ctx: NodeContext) -> Value:
    return draw_classes(b, logits, count, ctx.dtype())
