"""Slicing, splitting, reversing and padding."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.composites.tensorflow import movement
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks, pad_pairs
from nnferry.frontend.operands import check_choice, integers
from nnferry.ir import INT32, Builder, Value, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.slicing import flip, slice_axis

_MAX_RESULTS = 1 << 16


@reads("StridedSlice", linear=True)
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return forms.strided_slice(b, x, begin, end, strides, masks)


@reads("Slice", linear=True)
def sized_slice(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    return forms.sized_slice(b, x, begin, size)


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
