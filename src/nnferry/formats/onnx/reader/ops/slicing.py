"""Slicing, splitting and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnferry.formats.onnx.reader.operands import (
    axes_in,
    axis_in,
    constant_ints,
    entries,
    expect_integers,
    one_of,
    scalar,
    size_operands,
    unless_empty,
)
from nnferry.formats.onnx.reader.table import Ints, NodeContext, reads
from nnferry.ir import INT64, Builder, Dim, Value, dims, require
from nnferry.ops.slicing import END, pad_or_crop, slice_axis


@reads("Slice", inputs_since=10)
def strided_slice(b: Builder, x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None) -> Value:
    firsts = size_operands(b, starts, "the starts")
    count = len(firsts)
    lasts = size_operands(b, ends, "the ends", count)
    sliced = axes_in(range(count) if axes is None else constant_ints(axes, "the axes", count), x.rank)
    strides = [1] * count if steps is None else constant_ints(steps, "the steps", count)
    firsts = [
        _backward_start(b, first, x.shape[axis]) if stride < 0 else first
        for first, axis, stride in zip(firsts, sliced, strides, strict=True)
    ]
    return b.slice(x, _bounded(firsts), _bounded(lasts), axes=sliced, steps=_bounded(strides))


def _bounded(numbers: Sequence[Any]) -> list[Any]:
    return [max(-END, min(number, END)) if isinstance(number, int) else number for number in numbers]


def _backward_start(b: Builder, start: Any, size: Dim) -> Any:
    """ONNX moves a start before the first element onto it, where Python takes nothing."""
    if isinstance(start, Value):
        return b.maximum(start, -size)
    if dims.surely_le(-1, start):
        return start
    return 0 if isinstance(start, int) and start <= -END else dims.maximum(start, -size)


@reads("Split", inputs_since=13)
def split(
    b: Builder, x: Value, split: Value | None, *, ctx: NodeContext, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    axis = axis_in(axis, x.rank)
    count = len(ctx.outputs)
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but it has {count} outputs")
    if (split := unless_empty(split)) is not None:
        return split_into(b, x, axis, size_operands(b, split, "the split", count))
    size = x.shape[axis]
    if num_outputs is None:
        require(not isinstance(size % count, int) or size % count == 0, f"{size} does not split into {count} parts")
        return split_into(b, x, axis, [size // count] * count)
    part = dims.ceil_div(size, count)
    return split_into(b, x, axis, [*[part] * (count - 1), size - part * (count - 1)])


def split_into(b: Builder, x: Value, axis: int, sizes: Sequence[Any]) -> list[Value]:
    if all(isinstance(size, int) for size in sizes):
        return b.emit("split", x, axis=axis, sizes=sizes)
    parts: list[Value] = []
    start: Any = 0
    for size in sizes:
        end = b.add(start, size) if isinstance(start, Value) or isinstance(size, Value) else start + size
        parts.append(slice_axis(b, x, axis, start, end))
        start = end
    return parts


@reads("Pad", since=2, inputs_since=11)
def pad(b: Builder, x: Value, pads: Value, value: Value | None, axes: Value | None, *, mode: str = "constant") -> Value:
    one_of(mode, ("constant", "reflect", "edge", "wrap"), "the mode")
    padded = list(range(x.rank)) if axes is None else axes_in(constant_ints(axes, "the axes"), x.rank)
    amounts = size_operands(b, b.flatten(pads), "the pads", 2 * len(padded))
    starts, ends = (dict(zip(padded, half, strict=False)) for half in (amounts, amounts[len(padded) :]))
    value = unless_empty(value) if mode == "constant" else None
    fill = None if value is None or value.scalar() == 0 else scalar(b, value, x.dtype)
    return pad_or_crop(b, x, [side.get(axis, 0) for side in (starts, ends) for axis in range(x.rank)], fill, mode)


@reads("Pad")
def first_pad(b: Builder, x: Value, *, paddings: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return pad(b, x, b.value(paddings), b.value(value), None, mode=mode)


@reads("CenterCropPad")
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    changed = axes_in(range(x.rank) if axes is None else axes, x.rank)
    entries(shape, "the shape", len(changed))
    expect_integers(shape)
    growth = b.sub(b.cast(b.flatten(shape), dtype=INT64), [x.shape[axis] for axis in changed])
    before = b.sub(b.floor_div(b.maximum(growth, 0), 2), b.floor_div(b.maximum(b.neg(growth), 0), 2))
    return pad(b, x, b.concat(before, b.sub(growth, before), axis=0), None, b.value(changed))
