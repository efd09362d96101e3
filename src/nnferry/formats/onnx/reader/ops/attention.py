"""Scaled dot-product attention, linear attention and rotary position embedding."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnferry.formats.onnx.reader.operands import expect_floats, expect_integers, expect_rank, one_of, static_size
from nnferry.formats.onnx.reader.ops.norms import stashed
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import BOOL, FLOAT32, INT64, Builder, Dim, Value, dims, require
from nnferry.ir.types import same_size
from nnferry.ops import loops
from nnferry.ops.movement import along_axis, move_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis

# Finite, since runtimes turn a row of infinities into NaN. A forbidden key stays below any that is only discouraged.
_FORBIDDEN = -1e32
_DISCOURAGED = -1e30


def unpack_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, length, heads * depth] to [batch, length, heads, depth]."""
    expect_rank(x, 3)
    require(heads > 0, "an input of rank 3 needs a positive number of heads")
    require(not dims.surely_different(x.shape[2] % heads, 0), f"{x.shape[2]} features do not make {heads} heads")
    return reshape_to(b, x, [*x.shape[:2], heads, x.shape[2] // heads])


def pack_heads(b: Builder, x: Value) -> Value:
    return reshape_to(b, x, [*x.shape[:2], x.shape[2] * x.shape[3]])


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, length, heads * depth] to [batch, heads, length, depth]."""
    return b.transpose(unpack_heads(b, x, heads), perm=(0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    return pack_heads(b, b.transpose(x, perm=(0, 2, 1, 3)))


def repeat_heads(b: Builder, x: Value, heads: Dim, axis: int = 1) -> Value:
    """Each head in turn, as often as it takes to make `heads`."""
    if x.shape[axis] == heads:
        return x
    have, wanted = (static_size(size, "the number of heads") for size in (x.shape[axis], heads))
    require(0 < have <= wanted and wanted % have == 0, f"{wanted} heads cannot share {have}")
    return b.gather(x, b.floor_div(b.range(0, wanted, 1), wanted // have), axis=axis)


def default_scale(query: Value) -> float:
    return 1 / math.sqrt(max(static_size(query.shape[-1], "the depth of a head"), 1))


def within_window(b: Builder, queries: Dim, keys: Dim, offset: Dim | Value, left: int, right: int) -> list[Value]:
    """The conditions for a key to be in sight of a query at `offset` plus its index. A bound of -1 sets none."""
    ahead = b.sub(b.range(0, keys, 1), b.add(b.unsqueeze(b.range(0, queries, 1), axes=[1]), offset))
    conditions = []
    if left >= 0:
        conditions.append(b.greater_equal(ahead, -left))
    if right >= 0:
        conditions.append(b.less_equal(ahead, right))
    return conditions


def masking_bias(b: Builder, conditions: list[Value], additive: Value | None, like: Value) -> Value | None:
    if not conditions:
        return additive
    kept = b.value(0, like.dtype) if additive is None else b.maximum(additive, _DISCOURAGED)
    return b.where(functools.reduce(b.logical_and, conditions), kept, _FORBIDDEN)


@reads("Attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    valid_keys: Value | None,
    *,
    ctx: NodeContext,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Value]:
    """The softmax is computed in float32 or the data's own type, whichever is wider, whatever its precision says."""
    expect_floats(query, key, value)
    require(0 <= qk_matmul_output_mode <= 3, f"qk_matmul_output_mode cannot be {qk_matmul_output_mode}")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(past_key is None or valid_keys is None, "nonpad_kv_seqlen does not go with past_key")
    is_packed = query.rank == 3
    dtype = query.dtype
    if is_packed:
        query = split_heads(b, query, q_num_heads)
        key, value = (split_heads(b, x, kv_num_heads) for x in (key, value))
    for x in filter(None, (query, key, value, past_key, past_value)):
        expect_rank(x, 4)
    offset: Dim | Value = 0
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        key = b.concat(past_key, key, axis=2)
        value = b.concat(past_value, value, axis=2)
    present = [key, value]
    heads, queries = query.shape[1:3]
    keys = key.shape[2]
    query = stashed(b, query)
    key, value = (b.cast(repeat_heads(b, x, heads), dtype=query.dtype) for x in present)

    conditions, additive = _mask_parts(b, mask, keys, query)
    if valid_keys is not None:
        expect_rank(valid_keys, 1, "nonpad_kv_seqlen")
        valid_keys = along_axis(b, b.cast(valid_keys, dtype=INT64), 0, 4)
        conditions.append(b.less(b.range(0, keys, 1), valid_keys))
        offset = b.sub(valid_keys, queries)
    may_see_nothing = bool(conditions) or left_window_size >= 0
    conditions += within_window(b, queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    bias = masking_bias(b, conditions, additive, query)
    scale = default_scale(query) if scale is None else scale

    def zero_masked(x: Value) -> Value:
        return _zero_masked_rows(b, x, conditions) if may_see_nothing else x

    extra = []
    if softcap > 0 or ctx.wants(3):
        raw = b.matmul(b.mul(query, scale), key, transpose_y=True)
        capped = b.mul(b.tanh(b.div(raw, softcap)), softcap) if softcap > 0 else raw
        biased = capped if bias is None else b.add(capped, bias)
        weights = zero_masked(b.softmax(biased, axis=-1))
        exact = _masked_scores(b, capped, conditions, additive)
        y = b.matmul(weights, value)
        stages = (raw, capped, exact, weights)
        extra = [b.cast(stages[qk_matmul_output_mode], dtype=dtype)]
    else:
        y = zero_masked(b.attention(query, key, value, bias, scale=scale))
    return [b.cast(merge_heads(b, y) if is_packed else y, dtype=dtype), *present, *extra]


def _masked_scores(b: Builder, scores: Value, conditions: list[Value], additive: Value | None) -> Value:
    """The scores as ONNX gives them, with a true infinity for each forbidden key."""
    if additive is not None:
        scores = b.add(scores, additive)
    return b.where(functools.reduce(b.logical_and, conditions), scores, -math.inf) if conditions else scores


def _zero_masked_rows(b: Builder, x: Value, conditions: list[Value]) -> Value:
    """A query that may see no key gives zeros."""
    sees = b.cast(b.reduce_any(functools.reduce(b.logical_and, conditions), axes=[-1]), dtype=x.dtype)
    return x if sees.is_constant and sees.array().all() else b.mul(x, sees)


def _mask_parts(b: Builder, mask: Value | None, keys: Dim, like: Value) -> tuple[list[Value], Value | None]:
    """What a mask allows, and what it adds to the scores. Keys beyond a short mask are forbidden."""
    if mask is None:
        return [], None
    require(1 <= mask.rank <= 4, f"the mask cannot be {mask.type}")
    conditions = []
    length = mask.shape[-1]
    if length != keys:
        require(not dims.surely_le(keys + 1, length), f"the mask covers {length} keys, but there are {keys}")
        positions = b.range(0, keys, 1)
        mask = b.gather(mask, b.minimum(positions, length - 1), axis=-1)
        conditions.append(b.less(positions, length))
    if mask.dtype == BOOL:
        return [*conditions, mask], None
    mask = b.cast(mask, dtype=like.dtype)
    return [*conditions, b.greater_equal(mask, float(np.finfo(like.dtype).min))], mask


@reads("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    expect_integers(positions)
    is_packed = x.rank == 3
    x = unpack_heads(b, x, num_heads) if is_packed else x
    expect_rank(x, 4)
    depth = static_size(x.shape[3], "the depth of a head")
    turned = rotary_embedding_dim or depth
    require(0 < turned <= depth and turned % 2 == 0, f"cannot rotate {turned} of {depth} features in pairs")

    def per_position(table: Value) -> Value:
        table = table if positions is None else b.gather(table, positions, axis=0)
        expect_rank(table, 3, "the cache of each position")
        same_size(table.shape[2], turned // 2, "the width of the cache and half the rotated features")
        return b.unsqueeze(table, axes=[2 if is_packed else 1])

    cos = per_position(cosines)
    sin = per_position(sines)
    bounds = ((0, turned, 2), (1, turned, 2)) if interleaved else ((0, turned // 2, 1), (turned // 2, turned, 1))
    first, second = (slice_axis(b, x, 3, *bound) for bound in bounds)
    parts = [b.sub(b.mul(first, cos), b.mul(second, sin)), b.add(b.mul(first, sin), b.mul(second, cos))]
    if interleaved:
        parts = [reshape_to(b, stack(b, parts, 4), [*x.shape[:3], turned])]
    if turned < depth:
        parts.append(slice_axis(b, x, 3, turned))
    y = b.concat(*parts, axis=3)
    return pack_heads(b, y) if is_packed else y


@reads("LinearAttention")
def linear_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    ctx: NodeContext,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
) -> list[Value]:
    """`chunk_size` is only a hint for kernels."""
    expect_floats(query, key, value, past_state, decay, beta)
    one_of(update_rule, ("linear", "gated", "delta", "gated_delta"), "the update rule")
    given = (decay is not None, beta is not None)
    require(given == ("gated" in update_rule, "delta" in update_rule), f"decay and beta do not fit {update_rule}")
    heads = v_num_heads or kv_num_heads

    def by_head(x: Value, count: int) -> Value:
        return unpack_heads(b, b.cast(x, dtype=FLOAT32), count)

    q = repeat_heads(b, by_head(query, q_num_heads), v_num_heads or q_num_heads, axis=2)
    k = repeat_heads(b, by_head(key, kv_num_heads), heads, axis=2)
    v = by_head(value, heads)
    q = b.mul(q, scale or default_scale(q))
    gates = decay and b.exp(by_head(decay, heads))
    rates = beta and by_head(beta, static_size(beta.shape[-1] if beta.rank else 1, "the width of beta"))

    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        def now(x: Value, new_axis: int) -> Value:
            return b.unsqueeze(b.gather(x, time, axis=1), axes=[new_axis])

        state = carried[0] if gates is None else b.mul(carried[0], now(gates, 3))
        update = now(v, 2)
        if rates is not None:
            update = b.mul(b.sub(update, b.matmul(now(k, 2), state)), now(rates, 3))
        state = b.add(state, b.mul(now(k, 3), update))
        read = b.squeeze(b.matmul(now(q, 2), repeat_heads(b, state, q.shape[2])), axes=[2])
        return None, [state], [read, state] if ctx.wants(2) else [read]

    start = past_state or b.broadcast_to(b.value(0, query.dtype), [k.shape[0], heads, k.shape[3], v.shape[3]])
    expect_rank(start, 4, "the state")
    (last,), stacked = loops.scan(b, q.shape[1], [b.cast(start, dtype=FLOAT32)], step)
    y, *states = (move_axis(b, x, 0, 1) for x in stacked)
    return [b.cast(pack_heads(b, y), dtype=query.dtype), *(b.cast(x, dtype=start.dtype) for x in (last, *states))]
