"""Relatives of the pools, and norms over a window, that readers build from simpler ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from nnferry.ir import FLOAT32, Builder, Dim, OpName, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.pool_steps import Pool
from nnferry.ops.windows import pad_axis, tap_slices, window_positions


def _around(b: Builder, x: Value, axis: int) -> Value:
    """[everything before, the axis, everything after]."""
    return reshape_to(b, x, [dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])])


def _winners(b: Builder, x: Value, windows: Sequence[Value]) -> Value:
    """Where each window's first maximum lies in its plane, given the positions [windows, taps] of each axis."""
    sizes = x.shape
    found = None
    for axis, positions in reversed(list(enumerate(windows, x.rank - len(windows)))):
        count, taps = positions.shape
        shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
        candidates = b.gather(_around(b, x, axis), positions, axis=1)
        offsets = b.unsqueeze(b.mul(b.range(0, count, 1), taps), axes=[1])
        best = b.add(b.squeeze(b.arg_max(candidates, axis=2), axes=[2]), offsets)
        best = b.gather(b.flatten(positions), best, axis=0)
        if found is not None:
            inner = b.gather_elements(_around(b, found, axis), best, axis=1)
            best = b.add(b.mul(best, dims.product(sizes[axis + 1 :])), inner)
        found = reshape_to(b, best, shape)
        x = reshape_to(b, b.reduce_max(candidates, axes=[2]), shape)
    assert found is not None
    return found


def max_pool_indices(b: Builder, x: Value, **attrs: Any) -> Value:
    """For max_pool's attributes, each result's flat row-major position in its spatial plane. The first maximum wins."""
    require(x.rank >= 3, f"cannot pool {x.type}")
    pool = Pool("max_pool", **attrs)
    sizes = x.shape[2:]
    windows = []
    for axis, count in enumerate(pool.counts(sizes)):
        dilation = pool.dilations[axis]
        last = sizes[axis] - 1
        before = pool.own_pads(sizes)[axis]
        positions = window_positions(b, count, pool.kernel[axis], pool.strides[axis], dilation, before)
        if dilation > 1:  # a tap in the padding repeats the window's nearest one in the data
            positions = b.maximum(positions, b.mod(positions, dilation))
            positions = b.minimum(positions, b.sub(last, b.mod(b.sub(last, positions), dilation)))
        windows.append(b.minimum(b.maximum(positions, 0), last))
    return _winners(b, x, windows)


def max_unpool(b: Builder, x: Value, indices: Value, sizes: Sequence[Dim]) -> Value:
    """Zeros [batch, channels, *sizes], with x at its indices: flat positions within each spatial plane."""
    require(x.rank == indices.rank >= 3, f"cannot unpool {x.type} by indices {indices.type}")
    planes = x.shape[0] * x.shape[1]
    count = dims.product(x.shape[2:])
    zeros = b.broadcast_to(b.value(0, x.dtype), [planes, dims.product(sizes)])
    filled = b.scatter_elements(zeros, *(reshape_to(b, value, [planes, count]) for value in (indices, x)), axis=1)
    return reshape_to(b, filled, [*x.shape[:2], *sizes])


def _adaptive_windows(b: Builder, size: Dim, count: Dim) -> tuple[Value, Value]:
    """The positions [windows, taps], where a short window repeats its last, and their float weights in a mean."""
    index = b.unsqueeze(b.range(0, count, 1), axes=[1])
    starts = b.floor_div(b.mul(index, size), count)
    lengths = b.sub(b.floor_div(b.add(b.mul(index, size), size + count - 1), count), starts)
    longest = int(lengths.array().max()) if lengths.is_constant else dims.ceil_div(size, count) + 1
    taps = b.range(0, longest, 1)
    room = b.cast(lengths, dtype=FLOAT32)
    weights = b.div(b.clip(b.sub(room, b.cast(taps, dtype=FLOAT32)), low=0.0, high=1.0), room)
    return b.add(starts, b.minimum(taps, b.sub(lengths, 1))), weights


def _regular_window(size: Dim, count: Dim) -> tuple[int, int] | None:
    """The kernel and stride of the plain pool that has the same windows, if there is one."""
    if not (isinstance(size, int) and isinstance(count, int)):
        ratio = dims.exact_quotient(size, count)
        return (ratio, ratio) if isinstance(ratio, int) else None
    stride, spare = divmod(size, count)
    # One spare element lengthens every window. With more, the later windows also start late.
    return (stride + spare, stride) if stride > 0 and spare <= 1 else None


def _adaptive_sizes(x: Value, sizes: Sequence[Dim | None]) -> dict[int, Dim]:
    valid = 0 < len(sizes) <= x.rank and all(size is None or not dims.surely_le(size, 0) for size in sizes)
    require(valid and 0 not in x.shape[-len(sizes) :], f"cannot pool {x.type} to the sizes {list(sizes)}")
    return {axis: x.shape[axis] if size is None else size for axis, size in enumerate(sizes, x.rank - len(sizes))}


def adaptive_pool(b: Builder, x: Value, sizes: Sequence[Dim | None], kind: str) -> Value:
    """As PyTorch's, over the trailing axes. `kind` is "max" or "average" (or "avg"); a size of None stays as it is."""
    assert kind in ("max", "average", "avg"), kind
    wanted = _adaptive_sizes(x, sizes)
    whole = [axis for axis, count in wanted.items() if count == 1]
    x = b.reduce_max(x, axes=whole) if kind == "max" else b.reduce_mean(x, axes=whole)
    regular = {axis: _regular_window(x.shape[axis], count) for axis, count in wanted.items() if axis >= 2}
    windows = [regular.get(axis) or (1, 1) for axis in range(2, x.rank)]
    if any(window != (1, 1) for window in windows):
        kernel, strides = zip(*windows, strict=True)
        name: OpName = "max_pool" if kind == "max" else "average_pool"
        x = Pool(name, kernel, strides, (1,) * len(kernel), (0,) * 2 * len(kernel)).apply(b, x)
    for axis, count in wanted.items():
        if x.shape[axis] != count:
            positions, weights = _adaptive_windows(b, x.shape[axis], count)
            taps = b.gather(_around(b, x, axis), positions, axis=1)
            if kind == "max":
                pooled = b.reduce_max(taps, axes=[2])
            else:
                pooled = b.reduce_sum(b.mul(taps, b.unsqueeze(b.cast(weights, dtype=x.dtype), axes=[2])), axes=[2])
            x = reshape_to(b, pooled, [*x.shape[:axis], count, *x.shape[axis + 1 :]])
    return x


def adaptive_max_pool_indices(b: Builder, x: Value, sizes: Sequence[Dim | None]) -> Value:
    """As `max_pool_indices`, for the windows of `adaptive_pool`."""
    wanted = _adaptive_sizes(x, sizes)
    return _winners(b, x, [_adaptive_windows(b, x.shape[axis], count)[0] for axis, count in wanted.items()])


def _scaled_squares(b: Builder, x: Value, alpha: float) -> Value:
    """Alpha is small, and goes first: in half precision the plain squares overflow."""
    return b.square(b.mul(x, alpha**0.5)) if alpha > 0 else b.mul(b.square(x), alpha)


def local_response_norm(b: Builder, x: Value, before: int, after: int, alpha: float, beta: float, bias: float) -> Value:
    """x / (bias + alpha * the sum of squares over channels c - before to c + after) ** beta."""
    require(x.rank >= 2 and min(before, after) >= 0, f"cannot normalise {x.type} over {before + after + 1} channels")
    limit = x.shape[1] if isinstance(x.shape[1], int) else 4096
    require(isinstance(x.shape[1], int) or before + after < limit, f"a window of {before + after + 1} is too wide")
    before = min(before, limit)
    after = min(after, limit)
    squares = pad_axis(b, _scaled_squares(b, x, alpha), 1, before, after)
    base = b.add(functools.reduce(b.add, tap_slices(b, squares, 1, before + after + 1)), bias)
    if beta not in (0.5, 0.75):
        return b.mul(x, b.pow(base, -beta))
    root = b.sqrt(base)  # the usual exponents need no pow, which is slow
    return b.div(x, root if beta == 0.5 else b.mul(root, b.sqrt(root)))


def spatial_response_norm(b: Builder, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """x / (bias + alpha * the mean of squares over size by size pixels of the same channel) ** beta."""
    before = size // 2
    after = size - 1 - before
    pads = (before, before, after, after)
    means = b.average_pool(
        _scaled_squares(b, x, alpha), kernel=(size, size), strides=(1, 1), dilations=(1, 1), pads=pads, count_pads=True
    )
    return b.mul(x, b.pow(b.add(means, bias), -beta))
