"""Random numbers. No two runtimes draw the same ones, so only their distribution is kept."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import FLOAT32, Builder, TensorType, Value, op
from nnferry.ops.movement import or_fresh, size_entries


def _drawn(shape: Value) -> TensorType:
    return TensorType(FLOAT32, tuple(map(or_fresh, size_entries(shape, "the shape"))))


@op("random_uniform", index_operands=(0,), foldable=False, random=True)
def random_uniform(shape: Value, *, seed: int | None = None) -> TensorType:
    """float32 in [0, 1)."""
    return _drawn(shape)


random_uniform.reference(lambda shape, *, seed: np.random.default_rng(seed).random(tuple(shape), np.float32))


@op("random_normal", index_operands=(0,), foldable=False, random=True)
def random_normal(shape: Value, *, seed: int | None = None) -> TensorType:
    """float32 with mean 0 and variance 1."""
    return _drawn(shape)


random_normal.reference(lambda shape, *, seed: np.random.default_rng(seed).standard_normal(tuple(shape), np.float32))


@random_normal.expansion
def _(b: Builder, shape: Value, *, seed: int | None) -> Value:
    """Box and Muller's transform. One draw serves both halves: two ops with one seed would give equal numbers."""
    uniform = b.random_uniform([2, shape], seed=seed)
    radius = b.sqrt(b.mul(b.log(b.maximum(b.gather(uniform, 0, axis=0), 2.0**-24)), -2))
    return b.mul(radius, b.cos(b.mul(b.gather(uniform, 1, axis=0), 2 * math.pi)))
