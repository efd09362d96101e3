"""The attention layers that ONNX Runtime's optimisers and model builders write, in the domain com.microsoft."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import expect_integers, expect_rank, scalar, static_size
from nnferry.formats.onnx.reader.ops.attention import (
    default_scale,
    masking_bias,
    merge_heads,
    repeat_heads,
    rotary_embedding,
    split_heads,
    within_window,
)
from nnferry.formats.onnx.reader.ops.matrices import matmul
from nnferry.formats.onnx.reader.ops.microsoft.norms import plus
from nnferry.formats.onnx.reader.ops.norms import stashed
from nnferry.formats.onnx.reader.ops.scattering import tensor_scatter
from nnferry.formats.onnx.reader.ops.slicing import split_into
from nnferry.formats.onnx.reader.table import MICROSOFT, Ints, NodeContext, reads
from nnferry.ir import INT64, Builder, Dim, Value, require
from nnferry.ops.movement import along_axis, stack
from nnferry.ops.slicing import slice_axis


def _refuse_if_given(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise UnsupportedError(f"{name} is not supported")


def _key_mask(b: Builder, mask: Value, batch: Dim, keys: Dim) -> Value:
    """From each sample's length, or its end and start, or a flag for each key or for each query and key."""
    expect_integers(mask)
    if mask.rank in (2, 3):
        return b.unsqueeze(b.greater(mask, 0), axes=[1, 2] if mask.rank == 2 else [1])
    is_static = isinstance(mask.size, int) and isinstance(batch, int)
    if mask.rank != 1 or (is_static and mask.size not in (batch, 2 * batch)):
        raise UnsupportedError(f"a mask of the form {mask.type} is not supported")
    bounds = b.cast(mask, dtype=INT64)
    if mask.size != batch:  # zeros stand in for the starts of a mask that has only ends
        bounds = b.pad(bounds, [0, batch])
    positions = b.range(0, keys, 1)
    allowed = b.less(positions, along_axis(b, slice_axis(b, bounds, 0, 0, batch), 0, 4))
    if mask.size == batch:
        return allowed
    starts = along_axis(b, slice_axis(b, bounds, 0, batch, 2 * batch), 0, 4)
    return b.logical_and(allowed, b.greater_equal(positions, starts))


def _attend(
    b: Builder,
    heads: list[Value],
    past: list[Value],
    mask: Value | None,
    additive: Value | None,
    masked_score: float,
    is_causal: int,
    scale: float,
) -> list[Value]:
    """The packed result, and the keys and values so far."""
    for x in (*heads, *past):
        expect_rank(x, 4)
    query, *present = heads
    if past:
        present = [b.concat(*pair, axis=2) for pair in zip(past, present, strict=True)]
    wide, key, value = (stashed(b, x) for x in (query, *present))
    queries = query.shape[2]
    keys = key.shape[2]
    additive = additive and stashed(b, additive)
    if mask is not None:
        allowed = _key_mask(b, mask, query.shape[0], keys)
        additive = plus(b, b.where(allowed, b.value(0, wide.dtype), masked_score), additive)
    offset = past[0].shape[2] if past else 0
    conditions = within_window(b, queries, keys, offset, left=-1, right=0) if is_causal else []
    y = b.attention(wide, key, value, masking_bias(b, conditions, additive, wide), scale=scale or default_scale(query))
    return [b.cast(merge_heads(b, y), dtype=query.dtype), *present]


@reads("Attention", domain=MICROSOFT)
def self_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    additive: Value | None,
    past_length: Value | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """`rotary_embedding_dim` matters only with `do_rotary`."""
    _refuse_if_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer or past_length)
    expect_rank(weights, 2, "the weights")
    sizes = qkv_hidden_sizes or (static_size(weights.shape[1], "the shape of the weights") // 3,) * 3
    require(len(sizes) == 3, "qkv_hidden_sizes must have 3 entries")
    projected = split_into(b, plus(b, matmul(b, x, weights), bias), -1, sizes)
    earlier = [] if past is None else [b.gather(past, index, axis=0) for index in range(2)]
    heads = [split_heads(b, part, num_heads) for part in projected]
    y, *present = _attend(b, heads, earlier, mask, additive, mask_filter_value, unidirectional, scale)
    return [y, stack(b, present, 0)] if sizes[1] == sizes[2] else [y]


@reads("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    additive: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *shared_buffer: Value | None,
    ctx: NodeContext,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse_if_given(past_sequence_length=any(shared_buffer), qk=ctx.wants(3))
    if key is None or value is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    expect_rank(query, 3, "the query")
    width = query.shape[2]
    biases = (bias and slice_axis(b, bias, 0, *span) for span in ((0, width), (width, 2 * width), (2 * width, None)))
    # Keys and values that already come by head have had their bias.
    heads = [
        x if x.rank == 4 else split_heads(b, plus(b, x, own), num_heads)
        for x, own in zip((query, key, value), biases, strict=True)
    ]
    past = list(filter(None, (past_key, past_value)))
    return _attend(b, heads, past, mask, additive, mask_filter_value, unidirectional, scale)


@reads("RotaryEmbedding", domain=MICROSOFT)
def rotary(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    _refuse_if_given(is_packed_batching=is_packed_batching, scale=scale != 1)
    expect_rank(cosines, 2, "the cache")
    expect_rank(x, 4 if x.rank > 3 else 3)
    turned = 2 * static_size(cosines.shape[1], "the width of the cache")
    require(turned > 0 and rotary_embedding_dim in (0, turned), "the cache does not fit rotary_embedding_dim")
    if positions.rank < 2:  # just the first position
        positions = b.unsqueeze(b.add(b.range(0, x.shape[-2], 1), scalar(b, positions, INT64)), axes=[0])
    heads = num_heads or (static_size(x.shape[2], "the number of features") // turned if x.rank == 3 else 0)
    return rotary_embedding(
        b, x, cosines, sines, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned
    )


@reads("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total: Value,
    cosines: Value | None,
    sines: Value | None,
    positions: Value | None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """Each sample's new keys end at its own `last_keys`, in a cache that is at least `total` long."""
    _refuse_if_given(position_ids=positions, smooth_softmax=smooth_softmax > 0)
    if any(others):
        raise UnsupportedError("biases, sinks, norms and quantised caches are not supported")
    expect_integers(last_keys, total)
    if key is None or value is None:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        query, key, value = split_into(b, packed, 1, [num_heads, kv_num_heads, kv_num_heads])
    else:
        query = split_heads(b, query, num_heads)
        key, value = (split_heads(b, x, kv_num_heads) for x in (key, value))
    dtype = query.dtype
    queries = query.shape[2]
    ends = b.add(b.flatten(b.cast(last_keys, dtype=INT64)), 1)
    starts = b.maximum(b.sub(ends, queries), 0)
    if do_rotary:
        require(cosines and sines, "do_rotary needs the caches of cosines and sines")
        assert cosines and sines
        places = b.add(b.unsqueeze(starts, axes=[1]), b.range(0, queries, 1))
        query, key = (rotary(b, x, places, cosines, sines, interleaved=rotary_interleaved) for x in (query, key))

    def cached(past: Value | None, new: Value) -> Value:
        if past is None:
            return new
        expect_rank(past, 4, "the cache")
        # Joining first keeps an empty cache away from the runtimes' other kernels.
        length = b.maximum(scalar(b, total, INT64), past.shape[2])
        room = slice_axis(b, b.concat(past, b.mul(new, 0), axis=2), 2, 0, length)
        return tensor_scatter(b, room, new, starts, axis=2)

    present = [cached(past_key, key), cached(past_value, value)]
    query, key, value = (stashed(b, repeat_heads(b, x, num_heads)) for x in (query, *present))
    reach = local_window_size - 1 if local_window_size > 0 else -1
    conditions = within_window(b, queries, key.shape[2], along_axis(b, starts, 0, 4), reach, 0)
    conditions.append(b.less(b.range(0, key.shape[2], 1), along_axis(b, ends, 0, 4)))
    bias = masking_bias(b, conditions, None, query)
    scale = scale or default_scale(query)
    if softcap > 0:
        scores = b.mul(b.tanh(b.matmul(b.mul(query, scale / softcap), key, transpose_y=True)), softcap)
        y = b.matmul(b.softmax(plus(b, scores, bias), axis=-1), value)
    else:
        y = b.attention(query, key, value, bias, scale=scale)
    return [b.cast(merge_heads(b, y), dtype=dtype), *present]
