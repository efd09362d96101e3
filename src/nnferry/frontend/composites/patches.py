"""Sliding windows laid out as columns (im2col), and the sum that puts them back (col2im)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Dim, Value, dims, require
from nnferry.ir.types import same_size
from nnferry.ops.movement import reshape_to
from nnferry.ops.windows import Pads, explicit_pads, pad_spatial, window_counts, window_positions

_MAX_FOLDED_TAPS = 1 << 13  # folding takes a square matrix with this many rows


def extract_patches(
    b: Builder, x: Value, *, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> Value:
    """[batch, channels * kernel positions, *windows], with the channel varying slowest. Padding is zeros."""
    require(x.rank >= 3, f"cannot take patches of {x.type}")
    batch, channels, *sizes = x.shape
    counts = window_counts(sizes, kernel, strides, dilations, pads)
    x = pad_spatial(b, x, explicit_pads(sizes, kernel, strides, dilations, pads))
    sizes = list(x.shape[2:])
    for axis, (count, taps) in enumerate(zip(counts, kernel, strict=True)):
        rows = batch * channels * math.prod(kernel[:axis])
        done = dims.product(counts[:axis])
        rest = dims.product(sizes[axis + 1 :])
        positions = b.transpose(window_positions(b, count, taps, strides[axis], dilations[axis]), perm=(1, 0))
        x = b.gather(reshape_to(b, x, [rows, done, sizes[axis], rest]), b.flatten(positions), axis=2)
        x = b.transpose(reshape_to(b, x, [rows, done, taps, count * rest]), perm=(0, 2, 1, 3))
    return reshape_to(b, x, [batch, channels * math.prod(kernel), *counts])


def fold_patches(
    b: Builder,
    columns: Value,
    sizes: Sequence[Dim],
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> Value:
    """Sum float columns [batch, channels * kernel positions, windows] into an image [batch, channels, *sizes]."""
    require(columns.rank >= 3, f"cannot fold {columns.type}")
    counts = window_counts(sizes, kernel, strides, dilations, pads)
    batch, rows = columns.shape[:2]
    taps = math.prod(kernel)
    if taps > _MAX_FOLDED_TAPS:
        raise UnsupportedError(f"folding patches of {taps} elements: the limit is {_MAX_FOLDED_TAPS}")
    require(not dims.surely_different(rows % taps, 0), f"{rows} rows do not make patches of {list(kernel)}")
    same_size(dims.product(columns.shape[2:]), dims.product(counts), "the numbers of columns and of windows")
    full = b.conv_transpose(
        reshape_to(b, columns, [batch * (rows // taps), taps, *counts]),
        np.eye(taps, dtype=columns.dtype).reshape(taps, 1, *kernel),
        strides=strides,
        dilations=dilations,
        pads=[0] * 2 * len(sizes),
    )
    starts = explicit_pads(sizes, kernel, strides, dilations, pads)[: len(sizes)]
    # The last window may stop short of the end, but by less than a stride.
    full = pad_spatial(b, full, [0] * len(sizes) + [stride - 1 for stride in strides])
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    image = b.slice(full, starts, ends, axes=range(2, full.rank), steps=[1] * len(sizes))
    return reshape_to(b, image, [batch, rows // taps, *sizes])
