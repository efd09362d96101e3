"""The layers of linear-time sequence models, which hand their state from one call to the next."""

from __future__ import annotations

from nnferry.formats.onnx.reader.operands import expect_floats, expect_rank, one_of, static_size
from nnferry.formats.onnx.reader.ops.attention import default_scale, pack_heads, repeat_heads, unpack_heads
from nnferry.formats.onnx.reader.ops.convolution import kernel_of, window
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import FLOAT32, Builder, Value, require
from nnferry.ir.types import same_size
from nnferry.ops import loops
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import slice_axis


@reads("CausalConvWithState")
def causal_conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    state: Value | None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    expect_rank(x, 3)
    kernel = kernel_of(x, weight, ())
    history = (kernel[0] - 1) * dilation
    if state is None or history == 0:
        padded = b.pad(x, [0, 0, history, 0, 0, 0])
    else:
        expect_rank(state, 3, "the state")
        same_size(state.shape[2], history, "the length of the state and the kernel's reach")
        padded = b.concat(state, x, axis=2)
    geometry = window(kernel, (), (dilation,), ())
    y = x if x.shape[2] == 0 else b.conv(padded, weight, bias, groups=weight.shape[0], **geometry)
    is_plain = one_of(activation, ("none", "silu", "swish"), "the activation") == "none"
    return [y if is_plain else b.silu(y), slice_axis(b, padded, 2, x.shape[2])]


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
    k, v = repeat_heads(b, by_head(key, kv_num_heads), heads, axis=2), by_head(value, heads)
    q = b.mul(q, scale or default_scale(q))
    gates = decay and b.exp(by_head(decay, heads))
    rates = beta and by_head(beta, static_size(beta.shape[-1] if beta.rank else 1, "the width of beta"))

    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        def now(x: Value, new_axis: int) -> Value:
            return b.unsqueeze(b.gather(x, time, axis=1), axes=[new_axis])

        state, update = carried[0] if gates is None else b.mul(carried[0], now(gates, 3)), now(v, 2)
        if rates is not None:
            update = b.mul(b.sub(update, b.matmul(now(k, 2), state)), now(rates, 3))
        state = b.add(state, b.mul(now(k, 3), update))
        read = b.squeeze(b.matmul(now(q, 2), repeat_heads(b, state, q.shape[2])), axes=[2])
        return None, [state], [read, state][: 1 + ctx.wants(2)]

    start = past_state or b.broadcast_to(b.value(0, query.dtype), [k.shape[0], heads, k.shape[3], v.shape[3]])
    expect_rank(start, 4, "the state")
    (last,), stacked = loops.scan(b, q.shape[1], [b.cast(start, dtype=FLOAT32)], step)
    y, *states = (move_axis(b, x, 0, 1) for x in stacked)
    return [b.cast(pack_heads(b, y), dtype=query.dtype), *(b.cast(x, dtype=start.dtype) for x in (last, *states))]
