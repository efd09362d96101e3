"""Slicing, splitting, reversing and padding."""

from __future__ import annotations

from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks, pad_pairs
from nnferry.frontend.operands import axes_of, integers, scalar
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import flip, slice_axis


@reads("STRIDED_SLICE", numbers="copies")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Value:
    """With `offset`, the ends count from the starts."""
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return forms.strided_slice(b, x, begin, b.add(begin, end) if offset else end, strides, masks)


@reads("SLICE", numbers="copies")
def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    return forms.sized_slice(b, x, begin, size)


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
    require(ctx.node.outputs, "it has no outputs")
    return len(ctx.node.outputs)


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
            # Pad the end of a new axis of size 1, and then merge the two axes.
            ends = [step - 1 if other == axis + 1 else 0 for other in range(x.rank + 1)]
            pads = [0] * len(ends) + ends
            spaced = b.pad(b.unsqueeze(x, axes=[axis + 1]), pads, scalar(b, fill))
            merged = reshape_to(b, spaced, [*x.shape[:axis], x.shape[axis] * step, *x.shape[axis + 1 :]])
            x = slice_axis(b, merged, axis, None, 1 - step)
    return x


@reads("REVERSE_V2", numbers="copies")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    listed = axes_of(axes, x.rank)
    return flip(b, x, listed) if listed else x
