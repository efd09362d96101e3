"""Operators that make a tensor from little or nothing: constants, ranges, masks and random numbers."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.elements import CODES, plain_type
from nnferry.formats.onnx.reader.operands import axis_in, entries, expect_floats, expect_rank, expect_rank_from, scalar
from nnferry.formats.onnx.reader.table import Floats, Ints, NodeContext, Strings, reads
from nnferry.formats.onnx.reader.values import Tensor, carrier_of, type_of, typed_as
from nnferry.ir import FLOAT16, FLOAT32, INT32, INT64, Builder, DType, Shape, Value, require
from nnferry.ops.movement import along_axis

_FLOAT = CODES["FLOAT"]


@reads("Constant")
def literal(
    b: Builder,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Tensor:
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("string tensors are not supported")
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [b.value(numbers, FLOAT32) for numbers in (value_float, value_floats) if numbers is not None]
    given += [b.value(numbers, INT64) for numbers in (value_int, value_ints) if numbers is not None]
    require(len(given) == 1, f"it must have one value, not {len(given)}")
    return given[0]


@reads("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Tensor | None = None) -> Tensor:
    entries(shape, "the shape")
    value = value or b.value(0.0)
    return typed_as(b.broadcast_to(scalar(b, carrier_of(value)), b.flatten(shape)), type_of(value))


@reads("Range")
def value_range(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = _FLOAT) -> Value:
    dtype = plain_type(stash_type) if start.dtype == FLOAT16 else None
    return b.cast(b.range(*(scalar(b, value, dtype) for value in (start, limit, delta))), dtype=start.dtype)


def _diagonal_offsets(b: Builder, x: Value) -> Value:
    """Column minus row, for each element of x's last two axes."""
    return b.sub(b.range(0, x.shape[-1], 1), b.unsqueeze(b.range(0, x.shape[-2], 1), axes=[1]))


@reads("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    expect_rank(x, 2)
    return b.cast(b.equal(_diagonal_offsets(b, x), k), dtype=_type_or(dtype, x))


@reads("Trilu")
def trilu(b: Builder, x: Value, k: Value | None, *, upper: int = 1) -> Value:
    expect_rank_from(x, 2)
    offsets, edge = _diagonal_offsets(b, x), 0 if k is None else scalar(b, k, INT64)
    return b.where(b.greater_equal(offsets, edge) if upper else b.less_equal(offsets, edge), x, 0)


@reads("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, ctx: NodeContext, axis: int = -1) -> Value:
    axis, depth = axis_in(axis, indices.rank + 1), scalar(b, depth, INT64)
    entries(values, "the values", 2)
    indices = b.unsqueeze(b.cast(indices, dtype=INT64), axes=[axis])
    if ctx.opset >= 11:
        indices = b.where(b.less(indices, 0), b.add(indices, depth), indices)
    is_on = b.equal(indices, along_axis(b, b.range(0, depth, 1), axis, indices.rank))
    return b.where(is_on, b.gather(values, 1, axis=0), b.gather(values, 0, axis=0))


def _type_or(code: int | None, like: Value) -> DType:
    return like.dtype if code is None else plain_type(code)


def _seed(seed: float | None) -> int | None:
    """Different seeds stay different."""
    return None if seed is None else int(np.float32(seed).view(np.uint32)) & 0x7FFFFFFF


def _drawn(b: Builder, op: str, shape: Shape, seed: float | None, factor: float, offset: float, dtype: DType) -> Value:
    (x,) = b.apply(op, list(shape), seed=_seed(seed))
    x = x if factor == 1 else b.mul(x, factor)
    return b.cast(x if offset == 0 else b.add(x, offset), dtype=dtype)


@reads("RandomNormal")
def random_normal(
    b: Builder, *, shape: Ints, dtype: int = _FLOAT, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_normal", shape, seed, scale, mean, plain_type(dtype))


@reads("RandomNormalLike")
def random_normal_like(
    b: Builder, x: Value, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_normal", x.shape, seed, scale, mean, _type_or(dtype, x))


@reads("RandomUniform")
def random_uniform(
    b: Builder, *, shape: Ints, dtype: int = _FLOAT, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_uniform", shape, seed, high - low, low, plain_type(dtype))


@reads("RandomUniformLike")
def random_uniform_like(
    b: Builder, x: Value, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_uniform", x.shape, seed, high - low, low, _type_or(dtype, x))


@reads("Bernoulli")
def bernoulli(b: Builder, chances: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    expect_floats(chances)
    draws = b.random_uniform(list(chances.shape), seed=_seed(seed))
    return b.cast(b.less(draws, b.cast(chances, dtype=FLOAT32)), dtype=_type_or(dtype, chances))


@reads("Multinomial")
def multinomial(
    b: Builder, logits: Value, *, dtype: int = CODES["INT32"], sample_size: int = 1, seed: float | None = None
) -> Value:
    """A draw's class is the number of cumulative probabilities at or below it."""
    expect_rank(logits, 2)
    batch, classes = logits.shape
    edges = b.unsqueeze(b.cumsum(b.softmax(b.cast(logits, dtype=FLOAT32), axis=1), axis=1), axes=[1])
    draws = b.mul(b.random_uniform([batch, sample_size, 1], seed=_seed(seed)), b.reduce_max(edges, axes=[2]))
    passed = b.reduce_sum(b.cast(b.less_equal(edges, draws), dtype=INT32), axes=[2])
    return b.cast(b.minimum(b.squeeze(passed, axes=[2]), classes - 1), dtype=plain_type(dtype))
