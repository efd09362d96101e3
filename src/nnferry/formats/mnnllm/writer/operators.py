"""The engine's own operators. Between them, a tensor is packed *columns*: [tokens, channels, 1, 1]."""

from __future__ import annotations

from typing import Any

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.serialize import Table
from nnferry.formats.mnn.writer.storage_types import storage_weights
from nnferry.ir import Node, TensorType, Value, dims, op

KERNELS: Kernels[Emitter] = Kernels()

_PAST_THE_END = 1 << 30


@op("mnnllm.looked_up")
def looked_up(embeddings: Value, stored: Value, *, params: Any) -> TensorType:
    """The engine's rows of the table that is stored so, as columns."""
    return embeddings.type.with_shape([embeddings.shape[0], embeddings.shape[2], 1, 1])


@KERNELS.emits(looked_up.name)
def emit_looked_up(out: Emitter, node: Node) -> None:
    columns = out.reshape(out.plain(node.input(0)), [-1, node.input(1).type.static_shape[1], 1, 1])
    out.define(node.output, out.convert(columns, "NCHW", "NC4HW4"), packed=True)


@op("mnnllm.norm")
def norm(x: Value, scale: Value, addend: Value | None = None, *, epsilon: float) -> list[TensorType]:
    """The RMS norm of each column. With an addend: the sum, and then its norm."""
    return [x.type] * (2 if addend else 1)


def _norm_table(scale: Value, epsilon: float) -> Table:
    gamma = storage_weights(scale)
    return {"axis": [-1], "epsilon": epsilon, "useRMSNorm": True, "gamma": gamma, "beta": [0.0] * gamma.size}


@KERNELS.emits(norm.name)
def emit_norm(out: Emitter, node: Node) -> None:
    x, scale, *addend = node.operands
    parameters = ("LayerNorm", _norm_table(scale, node.attrs["epsilon"]))
    results = out.add_many(len(node.outputs), "LayerNorm", parameters, *map(out.packed, (x, *addend)))
    out.ops[-1]["defaultDimentionFormat"] = "NC4HW4"  # or it is unpacked first
    out.define_all(node.outputs, results, packed=True)


@op("mnnllm.rope")
def rope(
    query: Value,
    key: Value,
    cos: Value,
    sin: Value,
    query_scale: Value | None = None,
    key_scale: Value | None = None,
    *,
    depth: int,
    epsilon: float,
) -> list[TensorType]:
    """Both as [1, tokens, heads, depth]. With scales, each head is normalised first."""
    return [x.type.with_shape([1, x.shape[0], x.shape[1] // depth, depth]) for x in (query, key)]


@KERNELS.emits(rope.name)
def emit_rope(out: Emitter, node: Node) -> None:
    query, key, cos, sin, *scales = node.operands
    heads, key_heads = (result.shape[2] for result in node.outputs)
    table = {
        "num_head": heads,
        "kv_num_head": key_heads,
        "head_dim": node.output.shape[3],
        "rope_cut_head_dim": cos.shape[1],
    }
    norms = {name: _norm_table(x, node.attrs["epsilon"]) for name, x in zip(("q_norm", "k_norm"), scales, strict=False)}
    operands = out.packed(query), out.packed(key), out.plain(cos), out.plain(sin)
    out.define_all(node.outputs, out.add_many(2, "RoPE", ("RoPEParam", table | norms), *operands))


@op("mnnllm.attention")
def attention(query: Value, key: Value, value: Value, mask: Value, *, layer: int, window: int | None) -> TensorType:
    """It keeps the cache itself. The query and the key are in heads; the value and the result are columns."""
    return query.type.with_shape([query.shape[1], query.shape[2] * query.shape[3], 1, 1])


@KERNELS.emits(attention.name)
def emit_attention(out: Emitter, node: Node) -> None:
    query, key, value, mask = node.operands
    parameters = ("AttentionParam", {"kv_cache": True, "layer_index": node.attributes()["layer"], "output_c4": True})
    result = out.add("Attention", parameters, out.plain(query), out.plain(key), out.packed(value), out.plain(mask))
    out.define(node.output, result, packed=True)


@op("mnnllm.gated")
def gated(x: Value, gate: Value) -> TensorType:
    """x times the SiLU of the gate."""
    return x.type


@KERNELS.emits(gated.name)
def emit_gated(out: Emitter, node: Node) -> None:
    out.define(node.output, out.binary("MUL_SILU", *map(out.packed, node.operands)), packed=True)


@op("mnnllm.wanted_tokens")
def wanted_tokens(x: Value, start: Value) -> TensorType:
    """The columns from `start` on, which is 0 or -1."""
    return x.type.with_shape([dims.fresh(), *x.shape[1:]])


@KERNELS.emits(wanted_tokens.name)
def emit_wanted_tokens(out: Emitter, node: Node) -> None:
    x, start = node.operands
    operands = [out.packed(x), out.plain(start), out.ints([_PAST_THE_END]), out.ints([0]), out.ints([1])]
    out.define(node.output, out.add("StridedSlice", ("StridedSliceParam", {"fromType": 1}), *operands), packed=True)
