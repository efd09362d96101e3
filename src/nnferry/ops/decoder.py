"""What decoders for language add to attention: rotary positions, and a cache.

Their tensors are [1, tokens, heads x depth], as the linear layers around them give and take.
"""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import FLOAT32, INT32, Builder, Dim, TensorType, Value, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, INTEGERS, check_operands
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis

MOST_POSITIONS = 1 << 21
_DIGIT = 128  # a position has three of these
_MASKED = -(2.0**14)  # within float16, and as good as minus infinity to a softmax


@op("rotary_angles", foldable=False)
def rotary_angles(positions: Value, *, frequencies: tuple[float, ...], magnitude: float) -> list[TensorType]:
    """The cosines and the sines of each position times each frequency, twice over, and times `magnitude`."""
    check_operands(INTEGERS, positions)
    require(positions.rank == 1, f"the positions must be a vector, not {positions.type}")
    return [TensorType(FLOAT32, (positions.shape[0], 2 * len(frequencies)))] * 2


@rotary_angles.expansion
def _(b: Builder, positions: Value, *, frequencies: tuple[float, ...], magnitude: float) -> list[Value]:
    """Each digit's angle comes from a table, since half precision holds neither a position nor its product."""
    rest, parts = b.cast(positions, dtype=INT32), []
    for unit in (_DIGIT**2, _DIGIT, 1):
        digit = b.div(rest, unit) if unit > 1 else rest
        turns = np.outer(np.arange(_DIGIT) * unit, frequencies) / math.tau
        parts.append(b.gather((math.tau * (turns - turns.round())).astype(FLOAT32), digit, axis=0))
        rest = b.sub(rest, b.mul(digit, unit)) if unit > 1 else rest
    half = b.add(b.add(parts[0], parts[1]), parts[2])
    angles = b.concat(half, half, axis=1)
    return [wave if magnitude == 1 else b.mul(wave, magnitude) for wave in (b.cos(angles), b.sin(angles))]


@op("rope")
def rope(x: Value, cos: Value, sin: Value, *, depth: int) -> TensorType:
    """Turn the first R elements of each head, in pairs (i, i + R/2). The cosines and sines are [tokens, R]."""
    check_operands(FLOATS, x, cos, sin)
    require(x.rank == 3 and cos.rank == 2 and cos.shape == sin.shape, f"cannot turn {x.type} by {cos.type}")
    same_size(x.shape[1], cos.shape[0], "the tokens of the data and of the angles")
    turned = cos.shape[1]
    require(
        isinstance(turned, int) and turned % 2 == 0 and turned <= depth, f"cannot turn {turned} of {depth} elements"
    )
    return x.type


@rope.expansion
def _(b: Builder, x: Value, cos: Value, sin: Value, *, depth: int) -> Value:
    heads, turned = in_heads(b, x, depth), cos.shape[1]
    assert isinstance(turned, int)
    first, second = slice_axis(b, heads, 3, 0, turned // 2), slice_axis(b, heads, 3, turned // 2, turned)
    signed = b.mul(sin, np.repeat(np.array([-1, 1], FLOAT32), turned // 2))
    y = b.add(
        b.mul(slice_axis(b, heads, 3, 0, turned), b.unsqueeze(cos, axes=[1])),
        b.mul(b.concat(second, first, axis=3), b.unsqueeze(signed, axes=[1])),
    )
    return reshape_to(b, y if turned == depth else b.concat(y, slice_axis(b, heads, 3, turned), axis=3), x.shape)


@op("cached_attention")
def cached_attention(
    query: Value, key: Value, value: Value, keys: Value, values: Value, *, window: int | None, cap: float | None
) -> list[TensorType]:
    """Causal attention over the cache and the new tokens, and the cache with those added.

    The cache is [1, key heads, tokens, depth], and each of its heads serves an equal run of the query's. Scores are
    divided by the root of the depth. A token sees only the last `window` ones, and a `cap` bounds the scores by a tanh.
    """
    check_operands(FLOATS, query, key, value, keys, values)
    require(query.rank == key.rank == 3 and key.shape == value.shape, f"cannot attend from {query.type} to {key.type}")
    require(keys.rank == 4 and keys.shape == values.shape, f"{keys.type} and {values.type} are not a cache")
    batch, heads, past, depth = keys.shape
    same_size(key.shape[2], heads * depth, "the widths of the key and of the cache")
    return [query.type, *[keys.type.with_shape([batch, heads, past + key.shape[1], depth])] * 2]


@cached_attention.expansion
def _(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    keys: Value,
    values: Value,
    *,
    window: int | None,
    cap: float | None,
) -> list[Value]:
    past, depth = keys.shape[2:]
    keys, values = (b.concat(old, as_cache(b, new, depth), axis=2) for old, new in ((keys, key), (values, value)))
    positions, places = (b.cast(b.range(start, keys.shape[2], 1), dtype=INT32) for start in (past, 0))
    return [attend(b, query, keys, values, causal_mask(b, positions, places, window), cap), keys, values]


def in_heads(b: Builder, x: Value, depth: Dim) -> Value:
    return reshape_to(b, x, [1, x.shape[1], x.shape[2] // depth, depth])


def as_cache(b: Builder, x: Value, depth: Dim) -> Value:
    return b.transpose(in_heads(b, x, depth), perm=(0, 2, 1, 3))


def causal_mask(b: Builder, positions: Value, places: Value, window: int | None) -> Value:
    """[tokens, places], to add to the scores."""
    ages = b.sub(b.unsqueeze(positions, axes=[1]), places)
    is_hidden = b.less(ages, 0) if window is None else b.logical_or(b.less(ages, 0), b.greater_equal(ages, window))
    return b.mul(b.cast(is_hidden, dtype=FLOAT32), _MASKED)


def attend(b: Builder, query: Value, keys: Value, values: Value, mask: Value, cap: float | None) -> Value:
    """The heads that share a key head are stacked as more tokens, so the cache is never repeated."""
    _, heads, _, depth = keys.shape
    assert isinstance(depth, int)
    tokens, group = query.shape[1], query.shape[2] // (heads * depth)
    stacked = reshape_to(b, as_cache(b, query, depth), [1, heads, group * tokens, depth])
    scores = b.matmul(b.mul(stacked, depth**-0.5 / (cap or 1)), keys, transpose_y=True)
    scores = b.mul(b.tanh(scores), cap) if cap else scores
    masks = mask if tokens == 1 or group == 1 else b.tile(mask, [group, 1])
    mixed = reshape_to(b, b.matmul(b.softmax(b.add(scores, masks), axis=3), values), [1, heads * group, tokens, depth])
    return reshape_to(b, b.transpose(mixed, perm=(0, 2, 1, 3)), query.shape)
