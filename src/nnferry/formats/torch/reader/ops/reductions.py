"""Sums, extremes, statistics, vector norms, distances, losses and running totals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.arithmetic import combine
from nnferry.formats.torch.reader.ops.scattering import scatter_reduce
from nnferry.formats.torch.reader.overloads import Ints
from nnferry.formats.torch.reader.promotion import (
    accumulator,
    as_type,
    countable,
    filled,
    floating,
    floats,
    promote,
)
from nnferry.formats.torch.reader.table import FOR_TRAINING, aten, axes_of
from nnferry.frontend.operands import require_at
from nnferry.ir import BOOL, INT64, Builder, DType, OpName, Value, dims, require
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import slice_axis


def reduce(b: Builder, op: OpName, x: Value, dim: Ints | None, keepdim: bool = False) -> Value:
    axes = axes_of(x, dim)
    return _kept(b, b.apply(op, x, axes=axes)[0], axes, keepdim)


def _kept(b: Builder, x: Value, axes: Ints, keepdim: bool) -> Value:
    return x if keepdim else b.squeeze(x, axes=axes)


@aten("max")
def larger(b: Builder, x: Value, other: Value) -> Value:
    return combine(b, "maximum", x, other)


@aten("min")
def smaller(b: Builder, x: Value, other: Value) -> Value:
    return combine(b, "minimum", x, other)


def _total(name: str, op: OpName) -> None:
    @aten(name)
    def total(
        b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Value:
        x = accumulator(b, x, dtype)
        return b.cast(reduce(b, op, countable(b, x), dim, keepdim), dtype=x.dtype)


def _truth(name: str, op: OpName) -> None:
    @aten(name, f"_is_{name}_true")
    def truth(b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False) -> Value:
        flags = b.cast(x, dtype=BOOL)
        flags = flags if dim == [] else reduce(b, op, flags, dim, keepdim)
        return b.cast(flags, dtype=x.dtype if x.dtype == np.uint8 else BOOL)


def _extreme(name: str, value_op: OpName, position_op: OpName) -> None:
    @aten(f"a{name}")
    def values(b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False) -> Value:
        return b.cast(reduce(b, value_op, countable(b, x), dim, keepdim), dtype=x.dtype)

    @aten(f"arg{name}")
    def positions(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or not x.rank:
            (position,) = b.apply(position_op, countable(b, b.flatten(x)), axis=0)
            return b.reshape(position, [1] * x.rank if keepdim else [])
        return _kept(b, b.apply(position_op, countable(b, x), axis=dim)[0], [dim], keepdim)

    @aten(name)
    def overall(b: Builder, x: Value) -> Value:
        return values(b, x)

    @aten(name)
    def both(b: Builder, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        return values(b, x, [dim], keepdim), positions(b, x, dim, keepdim)


def _running(op: OpName) -> None:
    @aten(op)
    def running(b: Builder, x: Value, dim: int, *, dtype: DType | None = None) -> Value:
        x = accumulator(b, x, dtype)
        return b.apply(op, x, axis=dim)[0] if x.rank else x


_total("sum", "reduce_sum")
_total("prod", "reduce_prod")
_total("mean", "reduce_mean")
_truth("any", "reduce_any")
_truth("all", "reduce_all")
_extreme("max", "reduce_max", "arg_max")
_extreme("min", "reduce_min", "arg_min")
_running("cumsum")
_running("cumprod")


@aten("aminmax")
def aminmax(b: Builder, x: Value, *, dim: Ints | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    return reduce(b, "reduce_min", x, dim, keepdim), reduce(b, "reduce_max", x, dim, keepdim)


@aten("nansum")
def nansum(
    b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    x = b.where(b.is_nan(x), 0, x) if x.is_float else x
    return reduce(b, "reduce_sum", accumulator(b, x, dtype), dim, keepdim)


@aten("nanmean")
def nanmean(
    b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Value:
    total = nansum(b, x, dim, keepdim, dtype=dtype)
    return b.div(total, reduce(b, "reduce_sum", b.cast(b.logical_not(b.is_nan(x)), dtype=total.dtype), dim, keepdim))


@aten("count_nonzero")
def count_nonzero(b: Builder, x: Value, dim: Ints | None = None) -> Value:
    return reduce(b, "reduce_sum", b.cast(b.cast(x, dtype=BOOL), dtype=INT64), dim)


@aten("logsumexp", "special_logsumexp")
def logsumexp(b: Builder, x: Value, dim: Ints, keepdim: bool = False) -> Value:
    x = floating(b, x)
    axes = axes_of(x, dim)
    limit = float(np.finfo(x.dtype).max)
    top = b.clip(b.reduce_max(x, axes=axes), low=-limit, high=limit)  # subtracting an infinity would give NaN
    return _kept(b, b.add(b.log(b.reduce_sum(b.exp(b.sub(x, top)), axes=axes)), top), axes, keepdim)


def _spread(name: str) -> None:
    @aten(name)
    def spread(
        b: Builder,
        x: Value,
        dim: Ints | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        axes = axes_of(x, dim)
        lost = float(unbiased) if correction is None else correction
        require_at(b, x.is_float, f"{name} takes floats, not {x.type}")
        mean = b.reduce_mean(x, axes=axes)
        result = b.reduce_mean(b.square(b.sub(x, mean)), axes=axes)
        if lost:
            count = as_type(b, dims.product(x.shape[axis] for axis in axes), x.dtype)
            result = b.mul(result, b.div(count, b.maximum(b.sub(count, lost), 0)))
        result = _kept(b, b.sqrt(result) if name.startswith("std") else result, axes, keepdim)
        return (result, _kept(b, mean, axes, keepdim)) if name.endswith("mean") else result

    @aten(name)
    def overall(b: Builder, x: Value, unbiased: bool) -> Any:
        return spread(b, x, None, unbiased)


for _name in ("var", "std", "var_mean", "std_mean"):
    _spread(_name)


@aten("linalg_vector_norm", "norm")
def vector_norm(
    b: Builder,
    x: Value,
    ord: float | None = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Value:
    x = floating(b, as_type(b, x, dtype))
    if ord is None or ord == 2:
        return b.sqrt(reduce(b, "reduce_sum", b.square(x), dim, keepdim))
    if math.isinf(ord):
        return reduce(b, "reduce_max" if ord > 0 else "reduce_min", b.abs(x), dim, keepdim)
    if ord in (0, 1):
        return reduce(b, "reduce_sum", b.abs(x) if ord else b.cast(b.not_equal(x, 0), dtype=x.dtype), dim, keepdim)
    return b.pow(reduce(b, "reduce_sum", b.pow(b.abs(x), ord), dim, keepdim), 1 / ord)


@aten("frobenius_norm")
def frobenius_norm(b: Builder, x: Value, dim: Ints | None = None, keepdim: bool = False) -> Value:
    return vector_norm(b, x, 2, dim, keepdim)


@aten("linalg_norm")
def linalg_norm(
    b: Builder,
    x: Value,
    ord: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Value:
    if ord is None or (len(axes_of(x, dim)) < 2 and not isinstance(ord, str)):
        return vector_norm(b, x, ord, dim, keepdim, dtype=dtype)
    return matrix_norm(b, x, ord, dim or [0, 1], keepdim, dtype=dtype)


@aten("linalg_matrix_norm")
def matrix_norm(
    b: Builder,
    x: Value,
    ord: float | str = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Value:
    if ord == "fro":
        return vector_norm(b, x, 2, dim, keepdim, dtype=dtype)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf) or len(dim) != 2:
        raise UnsupportedError("matrix norms that need singular values are not supported")
    summed, compared = dim if abs(ord) == 1 else dim[::-1]
    sums = vector_norm(b, x, 1, [summed], True, dtype=dtype)
    return _kept(b, reduce(b, "reduce_max" if ord > 0 else "reduce_min", sums, [compared], True), dim, keepdim)


@aten("cosine_similarity")
def cosine_similarity(b: Builder, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    shape = list(broadcast_shapes(x1.shape, x2.shape))
    pair = [b.broadcast_to(x, shape) for x in floats(b, x1, x2)]
    units = [b.div(x, b.maximum(vector_norm(b, x, 2, [dim], True), eps)) for x in pair]
    return reduce(b, "reduce_sum", b.mul(*units), [dim])


@aten("pairwise_distance")
def pairwise_distance(
    b: Builder, x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return vector_norm(b, b.add(b.sub(*floats(b, x1, x2)), eps), p, [-1], keepdim)


@aten("dist")
def dist(b: Builder, x: Value, other: Value, p: float = 2) -> Value:
    return vector_norm(b, b.sub(*floats(b, x, other)), p)


@aten("cdist", "_cdist_forward")
def cdist(b: Builder, x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    if p == 2 and compute_mode != 2:  # as PyTorch, without the tensor of all differences unless it is small
        rows = [x.shape[-2] if x.rank >= 2 else 0 for x in (x1, x2)]
        if compute_mode == 1 or not all(dims.surely_le(count, 25) for count in rows):
            first, second = (b.reduce_sum(b.square(x), axes=[-1]) for x in (x1, x2))
            cross = b.mul(b.matmul(x1, x2, transpose_y=True), 2)
            return b.sqrt(b.relu(b.sub(b.add(first, move_axis(b, second, -1, -2)), cross)))
    return vector_norm(b, b.sub(b.unsqueeze(x1, axes=[-2]), b.unsqueeze(x2, axes=[-3])), p, [-1])


@aten("diff")
def diff(
    b: Builder, x: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    require(0 <= n <= 1000, f"cannot take {n} differences")
    x = b.concat(*promote(b, *filter(None, [prepend, x, append])), axis=dim) if n else x
    for _ in range(n):
        later = slice_axis(b, x, dim, 1)
        earlier = slice_axis(b, x, dim, 0, -1)
        x = b.logical_xor(later, earlier) if x.dtype == BOOL else b.sub(later, earlier)
    return x


def _loss(name: str, distance: OpName) -> None:
    @aten(name)
    def loss(b: Builder, x: Value, target: Value, reduction: int = 1) -> Value:
        each = b.apply(distance, b.sub(*floats(b, x, target)))[0]
        if not reduction:
            return each
        return reduce(b, "reduce_mean" if reduction == 1 else "reduce_sum", each, None)


_loss("mse_loss", "square")
_loss("l1_loss", "abs")


@aten("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", memory="dense")
def embedding_bag(
    b: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Any, ...]:
    require(mode in (0, 1, 2) and (weight.rank, indices.rank, offsets.rank) == (2, 1, 1), "takes vectors and a matrix")
    rows = b.gather(weight, indices, axis=0)
    count = offsets.shape[0] - 1 if include_last_offset else offsets.shape[0]
    rows = rows if per_sample_weights is None else b.mul(rows, b.unsqueeze(per_sample_weights, axes=[1]))
    started = b.greater_equal(b.unsqueeze(b.range(0, indices.size, 1), axes=[1]), b.cast(offsets, dtype=INT64))
    bags = b.sub(b.reduce_sum(b.cast(started, dtype=INT64), axes=[1]), 1)
    if padding_idx is not None and padding_idx >= 0:  # one spare bag takes what belongs to none
        bags = b.where(b.unsqueeze(b.equal(indices, padding_idx), axes=[1]), b.value(count, INT64), bags)
    zeros = filled(b, [count + 1, weight.shape[1]], 0, weight.dtype)
    bags = b.broadcast_to(bags, list(rows.shape))
    reduced = scatter_reduce(b, zeros, 0, bags, rows, ("sum", "mean", "amax")[mode], include_self=mode == 0)
    return slice_axis(b, reduced, 0, 0, count), *[FOR_TRAINING] * 3
