"""Random numbers."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.reader.elements import CODES, plain_type
from nnferry.formats.onnx.reader.operands import expect_floats, expect_rank
from nnferry.formats.onnx.reader.ops.generators import type_or
from nnferry.formats.onnx.reader.table import Ints, reads
from nnferry.ir import FLOAT32, INT32, Builder, DType, OpName, Shape, Value

_FLOAT = CODES["FLOAT"]


def _seed(seed: float | None) -> int | None:
    """Different seeds stay different."""
    return None if seed is None else int(np.float32(seed).view(np.uint32)) & 0x7FFFFFFF


def _drawn(
    b: Builder, op: OpName, shape: Shape, seed: float | None, factor: float, offset: float, dtype: DType
) -> Value:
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
    return _drawn(b, "random_normal", x.shape, seed, scale, mean, type_or(dtype, x))


@reads("RandomUniform")
def random_uniform(
    b: Builder, *, shape: Ints, dtype: int = _FLOAT, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_uniform", shape, seed, high - low, low, plain_type(dtype))


@reads("RandomUniformLike")
def random_uniform_like(
    b: Builder, x: Value, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(b, "random_uniform", x.shape, seed, high - low, low, type_or(dtype, x))


@reads("Bernoulli")
def bernoulli(b: Builder, chances: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    expect_floats(chances)
    draws = b.random_uniform(list(chances.shape), seed=_seed(seed))
    return b.cast(b.less(draws, b.cast(chances, dtype=FLOAT32)), dtype=type_or(dtype, chances))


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
