"""Attention, and the fused kernels behind nn.MultiheadAttention and nn.TransformerEncoderLayer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnferry.formats.torch.reader.ops.movement import repeat_interleave
from nnferry.formats.torch.reader.overloads import Scalar
from nnferry.formats.torch.reader.promotion import as_type, scaled
from nnferry.formats.torch.reader.table import FOR_TRAINING, aten, no_training
from nnferry.formats.torch.reader.values import Number
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.frontend.operands import require_at
from nnferry.ir import BOOL, FLOAT32, FLOAT64, Builder, DType, Value
from nnferry.ops.movement import move_axis, reshape_to, with_rank


def _additive(b: Builder, allowed: Value, dtype: DType) -> Value:
    """Finite, since several runtimes' softmax mishandles infinities."""
    return b.where(allowed, as_type(b, 0, dtype), as_type(b, _lowest(dtype), dtype))


def _lowest(dtype: DType) -> float:
    return float(np.finfo(FLOAT32 if dtype == FLOAT64 else dtype).min)


def _score_mask(
    b: Builder, query: Value, key: Value, attn_mask: Value | None, is_causal: bool
) -> tuple[Value | None, Value | None]:
    """What to add to the scores, and which keys each query may see. The latter is None if each surely sees some."""
    mask = None
    allowed = None
    if attn_mask is not None and attn_mask.dtype != BOOL:
        given = b.cast(attn_mask, dtype=query.dtype)
        mask = b.maximum(given, _lowest(query.dtype))
        allowed = b.greater(given, -math.inf)
    elif attn_mask is not None:
        mask = _additive(b, attn_mask, query.dtype)
        allowed = attn_mask
    if is_causal:
        causal = b.less_equal(diagonal_numbers(b, query.shape[-2], key.shape[-2]), 0)
        mask = _additive(b, causal, query.dtype) if mask is None else b.where(causal, mask, _lowest(query.dtype))
        allowed = allowed and b.logical_and(allowed, causal)
    return mask, allowed


@aten("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Value:
    no_training(dropout_p > 0, "attention dropout")
    least_rank = 3 if enable_gqa else 2
    require_at(b, min(query.rank, key.rank, value.rank) >= least_rank and query.is_float, "bad operands")
    if enable_gqa:
        key, value = (repeat_interleave(b, x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    mask, allowed = _score_mask(b, query, key, attn_mask, is_causal)
    if scale is None:
        depth = query.shape[-1]
        scale = 1 / math.sqrt(max(depth, 1)) if isinstance(depth, int) else Number(b.rsqrt(as_type(b, depth, FLOAT32)))
    if not isinstance(scale, int | float):
        query = scaled(b, query, scale)
        scale = 1.0
    result = b.attention(query, key, value, mask, scale=float(scale))
    if allowed is None:
        return result
    alive = b.reduce_any(with_rank(b, allowed, 1), axes=[-1])  # a query that may see nothing gives zeros
    return result if alive.is_constant and alive.array().all() else b.mul(result, b.cast(alive, dtype=result.dtype))


@aten("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: Scalar | None = None,
) -> tuple[Any, ...]:
    return attention(b, query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True), FOR_TRAINING


@aten("_native_multi_head_attention", memory="dense")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Value, Value | None]:
    require_at(b, query.rank == key.rank == value.rank == 3 and 0 < heads <= embed_dim, "bad operands")
    weights, biases = (b.emit("split", each, axis=0, sizes=[embed_dim] * 3) for each in (qkv_weight, qkv_bias))
    q, k, v = (
        move_axis(b, reshape_to(b, b.linear(x, weight, bias), [*x.shape[:2], heads, embed_dim // heads]), 2, 1)
        for x, weight, bias in zip((query, key, value), weights, biases, strict=True)
    )
    if mask is not None:  # whatever is not zero is masked
        mask = b.unsqueeze(mask, axes=[1, 2]) if mask_type == 1 and mask.rank == 2 else mask
        mask = _additive(b, b.logical_not(b.cast(mask, dtype=BOOL)), query.dtype)
    scale = 1 / math.sqrt(embed_dim // heads)
    shares = None
    if need_weights:
        scores = b.matmul(b.mul(q, scale), k, transpose_y=True)
        shares = b.softmax(scores if mask is None else b.add(scores, mask), axis=-1)
        mixed = b.matmul(shares, v)
        shares = b.squeeze(b.reduce_mean(shares, axes=[1]), axes=[1]) if average_attn_weights else shares
    else:
        mixed = b.attention(q, k, v, mask, scale=scale)
    return b.linear(reshape_to(b, move_axis(b, mixed, 1, 2), query.shape), proj_weight, proj_bias), shares


@aten("_transformer_encoder_layer_fwd", memory="dense")
def encoder_layer(
    b: Builder,
    x: Value,
    embed_dim: int,
    heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(b, x, x, x, embed_dim, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = b.linear(x, ffn_weight_1, ffn_bias_1)
        return b.linear(b.gelu(hidden) if use_gelu else b.relu(hidden), ffn_weight_2, ffn_bias_2)

    for block, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = b.add(x, block(b.layer_norm(x, weight, bias, axes=[-1], epsilon=eps)))
        else:
            x = b.layer_norm(b.add(x, block(x)), weight, bias, axes=[-1], epsilon=eps)
    return x
