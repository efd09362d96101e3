"""Layers that only move data. The few that slice, index or generate a tensor are here too."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import INT32, Builder, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops import norms
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import slice_axis
from nnferry.wire.proto_schema import Message

reads("Silence")(lambda b, *bottoms: [])
reads("Split")(lambda b, x, *, ctx: [x] * ctx.tops)
reads("BatchReindex")(lambda b, x, order: b.gather(x, b.cast(order, dtype=INT32), axis=0))


def _either(old: int | None, axis: int | None) -> int:
    require(old is None or axis is None, "it gives its axis twice")
    return next(given for given in (old, axis, 1) if given is not None)


@reads("Concat", param="concat_param")
def concat(b: Builder, first: Value, *others: Value, concat_dim: int | None = None, axis: int | None = None) -> Value:
    return b.concat(first, *others, axis=_either(concat_dim, axis))


@reads("Slice", param="slice_param")
def slices(
    b: Builder,
    x: Value,
    *,
    ctx: NodeContext,
    slice_point: Sequence[int],
    slice_dim: int | None = None,
    axis: int | None = None,
) -> list[Value]:
    axis = normalize_axis(_either(slice_dim, axis), x.rank)
    size = x.shape[axis]
    require(ctx.tops, "it has no tops")
    require(slice_point or not dims.surely_different(size % ctx.tops, 0), f"{ctx.tops} tops do not divide {size}")
    even = [size // ctx.tops * index for index in range(1, ctx.tops)]
    points: list[dims.Dim] = [0, *slice_point, size] if slice_point else [0, *even, size]
    for start, end in itertools.pairwise(points):
        require(not dims.surely_le(end, start), f"the points {list(slice_point)} do not rise within {size}")
    return [slice_axis(b, x, axis, start, end) for start, end in itertools.pairwise(points)]


@reads("Crop", param="crop_param")
def crop(b: Builder, x: Value, like: Value, *, axis: int, offset: Sequence[int]) -> Value:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    require(like.rank == x.rank and len(offset) in (0, 1, len(axes)), f"it cannot crop {x.type} to {like.type}")
    starts = list(offset) if len(offset) > 1 else list(offset or [0]) * len(axes)
    ends = [start + like.shape[axis] for start, axis in zip(starts, axes, strict=True)]
    for axis, end in zip(axes, ends, strict=True):
        require(not dims.surely_le(x.shape[axis] + 1, end), f"a crop to {end} does not fit in size {x.shape[axis]}")
    return b.slice(x, starts, ends, axes=axes, steps=[1] * len(axes))


@reads("Flatten", param="flatten_param")
def flatten(b: Builder, x: Value, *, axis: int, end_axis: int) -> Value:
    start = normalize_axis(axis, x.rank)
    end = normalize_axis(end_axis, x.rank) + 1
    require(start < end, f"end_axis {end_axis} lies before axis {axis}")
    return reshape_to(b, x, [*x.shape[:start], dims.product(x.shape[start:end]), *x.shape[end:]])


@reads("Reshape", param="reshape_param")
def reshape(b: Builder, x: Value, *, shape: Message, axis: int, num_axes: int) -> Value:
    start = axis if axis >= 0 else x.rank + axis + 1
    end = x.rank if num_axes == -1 else start + num_axes
    copied = [start + index for index, size in enumerate(shape.dim) if size == 0]
    require(0 <= start <= end <= x.rank and max(copied, default=-1) < x.rank, f"its axes do not fit {x.type}")
    sizes = [x.shape[start + index] if size == 0 else size for index, size in enumerate(shape.dim)]
    return b.reshape(x, [*x.shape[:start], *sizes, *x.shape[end:]])


@reads("Permute", param="permute_param")
def permute(b: Builder, x: Value, *, order: Sequence[int]) -> Value:
    return b.transpose(x, perm=[*order, *(axis for axis in range(x.rank) if axis not in order)])


@reads("Tile", param="tile_param")
def tile(b: Builder, x: Value, *, axis: int, tiles: int) -> Value:
    require(tiles > 0, "tiles must be at least 1")
    return b.tile(x, [tiles if other == normalize_axis(axis, x.rank) else 1 for other in range(x.rank)])


@reads("ShuffleChannel", param="shuffle_channel_param")
def shuffle_channel(b: Builder, x: Value, *, group: int) -> Value:
    require(x.rank >= 2 and group > 0, f"it cannot shuffle {x.type} in {group} groups")
    groups = reshape_to(b, x, [x.shape[0], group, x.shape[1] // group, dims.product(x.shape[2:])])
    return reshape_to(b, move_axis(b, groups, 1, 2), x.shape)


@reads("Embed", param="embed_param")
def embed(b: Builder, ids: Value, *, ctx: NodeContext, num_output: int, input_dim: int, bias_term: bool) -> Value:
    table, bias = ctx.blobs([input_dim, num_output], [num_output] if bias_term else None)
    return norms.scale_and_shift(b, b.gather(table, b.cast(ids, dtype=INT32), axis=0), None, bias)


@reads("Parameter", param="parameter_param")
def parameter(b: Builder, *, ctx: NodeContext, shape: Message) -> list[Value]:
    return ctx.blobs(list(shape.dim))
