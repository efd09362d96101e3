"""The graph of a described decoder, with its cache as inputs and outputs."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.errors import UnsupportedError, unknown_name
from nnferry.formats.huggingface.reader.checkpoint import Checkpoint
from nnferry.formats.huggingface.reader.description import Decoder, Layer
from nnferry.formats.huggingface.reader.rope import Rope
from nnferry.frontend.cut import check_names, declared_input, prune
from nnferry.ir import FLOAT32, INT64, Builder, Dim, Graph, TensorType, Value, Weights, constant, dims
from nnferry.ir.types import format_shape
from nnferry.ops.decoder import in_heads
from nnferry.ops.movement import reshape_to
from nnferry.options import ReadOptions

_PARTS = ("key", "value")
_COMPARED_ELEMENTS = 1 << 20


def build_graph(decoder: Decoder, checkpoint: Checkpoint, options: ReadOptions) -> Graph:
    graph = Graph()
    places = [f"{index}.{part}" for index in range(len(decoder.layers)) for part in _PARTS]
    pasts, presents = ([f"{stem}.{place}" for place in places] for stem in ("past_key_values", "present"))
    check_names(options._replace(outputs=()), ["input_ids", *pasts])
    ids = graph.add_input(_input_type(options, ["input_ids"], (1, dims.symbol("tokens")), INT64), "input_ids")
    cache_type = _input_type(options, pasts, (1, decoder.key_heads, dims.symbol("past"), decoder.depth), FLOAT32)
    cache = [graph.add_input(cache_type, name) for name in pasts]
    results = dict(zip(["logits", *presents], _Assembly(graph, decoder, checkpoint).run(ids, cache), strict=True))
    checkpoint.check_all_read()
    for name in options.outputs or results:
        if name not in results:
            raise unknown_name(name, list(results))
        graph.add_output(results[name], name)
    prune(graph)
    return graph


def _input_type(options: ReadOptions, names: list[str], shape: tuple[Dim, ...], dtype: np.dtype) -> TensorType:
    """Pinning one part of the cache pins them all."""
    pinned = {declared_input(options, name, dtype, shape) for name in names if name in options.inputs}
    chosen = pinned.pop() if pinned else TensorType(dtype, shape)
    if pinned or any(isinstance(size, int) and size != given for size, given in zip(shape, chosen.shape, strict=True)):
        raise UnsupportedError(f"{names[0]} is {format_shape(shape)}, and only its length can be pinned")
    return chosen


class _Assembly:
    def __init__(self, graph: Graph, decoder: Decoder, checkpoint: Checkpoint) -> None:
        self._b = Builder(graph)
        self._decoder = decoder
        self._checkpoint = checkpoint

    def run(self, ids: Value, cache: list[Value]) -> list[Value]:
        b, decoder = self._b, self._decoder
        b.source = "embed_tokens"
        table = self._constant("embed_tokens.weight", decoder.vocabulary, decoder.width)
        x = self._scaled(b.gather(table, ids, axis=0), decoder.embedding_scale)
        b.source = "rotary_emb"
        positions = b.range(past := cache[0].shape[2], past + ids.shape[1], 1)
        angles: dict[Rope | None, list[Value]] = {
            rope: b.emit("rotary_angles", positions, frequencies=rope.frequencies, magnitude=rope.magnitude)
            for rope in dict.fromkeys(layer.rope for layer in decoder.layers)
            if rope
        }
        present: list[Value] = []
        for index, layer in enumerate(decoder.layers):
            x, *longer = self._layer(
                x, f"layers.{index}", layer, angles.get(layer.rope), cache[2 * index : 2 * index + 2]
            )
            x.name = f"layers.{index}"
            present += longer
        return [self._head(x, table), *present]

    def _layer(self, x: Value, name: str, layer: Layer, angles: list[Value] | None, cache: list[Value]) -> list[Value]:
        before_attention, after_attention, before_mlp, after_mlp = {
            "before": ("input", None, "post_attention", None),
            "after": (None, "post_attention", None, "post_feedforward"),
            "both": ("input", "post_attention", "pre_feedforward", "post_feedforward"),
        }[self._decoder.family.norms]

        def normed(y: Value, norm: str | None) -> Value:
            return self._norm(y, f"{name}.{norm}_layernorm") if norm else y

        y, *longer = self._attention(normed(x, before_attention), f"{name}.self_attn", layer, angles, cache)
        x = self._residual(x, normed(y, after_attention), f"{name}.self_attn")
        y = self._mlp(normed(x, before_mlp), f"{name}.mlp")
        return [self._residual(x, normed(y, after_mlp), f"{name}.mlp"), *longer]

    def _residual(self, x: Value, y: Value, owner: str) -> Value:
        self._b.source = f"{owner}.residual"
        return self._b.add(x, self._scaled(y, self._decoder.residual_scale))

    def _attention(
        self, x: Value, name: str, layer: Layer, angles: list[Value] | None, cache: list[Value]
    ) -> list[Value]:
        b, decoder = self._b, self._decoder
        narrow = decoder.key_heads * decoder.depth
        widths = {"q_proj": decoder.heads * decoder.depth, "k_proj": narrow, "v_proj": narrow}
        query, key, value = self._linears(x, name, "qkv_proj", widths)
        query = self._query_or_key(query, f"{name}.q", decoder.query_scale, angles)
        key = self._query_or_key(key, f"{name}.k", 1, angles)
        b.source = name
        mixed, *longer = b.emit(
            "cached_attention", query, key, value, *cache, window=layer.window, cap=decoder.score_cap
        )
        return [*self._linears(mixed, name, None, {"o_proj": decoder.width}), *longer]

    def _query_or_key(self, x: Value, name: str, scale: float, angles: list[Value] | None) -> Value:
        b, decoder, norm = self._b, self._decoder, f"{name}_norm"
        b.source = norm
        if decoder.family.query_norm == "head":
            x = reshape_to(b, self._scaled(self._norm(in_heads(b, x, decoder.depth), norm), scale), x.shape)
        else:
            x = self._scaled(self._norm(x, norm) if decoder.family.query_norm else x, scale)
        b.source = f"{name}_rope"
        return b.rope(x, *angles, depth=decoder.depth) if angles else x

    def _mlp(self, x: Value, name: str) -> Value:
        b, decoder = self._b, self._decoder
        gate, up = self._linears(x, name, "gate_up_proj", dict.fromkeys(("gate_proj", "up_proj"), decoder.inner_width))
        b.source = name
        if decoder.activation.endswith("gelu"):
            gate = b.gelu(gate, approximate=decoder.activation != "gelu")
        else:
            gate = b.silu(gate) if decoder.activation == "silu" else b.relu(gate)
        return self._linears(b.mul(gate, up), name, None, {"down_proj": decoder.width})[0]

    def _head(self, x: Value, table: Value) -> Value:
        b, decoder = self._b, self._decoder
        x = self._scaled(self._norm(x, "norm"), decoder.logit_scale / (decoder.logit_cap or 1))
        if not decoder.is_tied or "lm_head.weight" in self._checkpoint:
            own = self._constant("lm_head.weight", decoder.vocabulary, decoder.width)
            table = table if decoder.is_tied and _are_equal(own.weights, table.weights) else own
        b.source = "lm_head"
        logits = b.linear(x, table)
        return b.mul(b.tanh(logits), decoder.logit_cap) if decoder.logit_cap else logits

    def _linears(self, x: Value, owner: str, fused: str | None, widths: dict[str, int]) -> list[Value]:
        """Layers that read the same input. A family may keep them as the runs of rows of one fused matrix."""
        inputs, results = x.shape[-1], []
        assert isinstance(inputs, int)
        for (layer, width), end in zip(widths.items(), itertools.accumulate(widths.values()), strict=True):
            name = self._b.source = f"{owner}.{layer}"
            if fused and self._decoder.family.is_fused:
                rows = slice(end - width, end)
                weights = self._checkpoint.take(f"{owner}.{fused}.weight", sum(widths.values()), inputs, rows=rows)
            else:
                weights = self._checkpoint.take(f"{name}.weight", width, inputs)
            bias = self._constant(f"{name}.bias", width) if layer in self._decoder.biased else None
            results.append(self._b.linear(x, constant(weights, name=f"{name}.weight"), bias))
        return results

    def _norm(self, x: Value, name: str) -> Value:
        b, width = self._b, x.shape[-1]
        assert isinstance(width, int)
        b.source = name
        scale = self._constant(f"{name}.weight", width)
        scale = b.add(scale, 1) if self._decoder.family.is_gemma else scale
        return b.rms_norm(x, scale, axes=[-1], epsilon=self._decoder.epsilon)

    def _scaled(self, x: Value, factor: float) -> Value:
        return x if np.float32(factor) == 1 else self._b.mul(x, factor)

    def _constant(self, name: str, *shape: int) -> Value:
        return constant(self._checkpoint.take(name, *shape), name=name)


def _are_equal(one: Weights | None, other: Weights | None) -> bool:
    """transformers ties the two only if the checkpoint's own head is the same."""
    assert one is not None and other is not None
    return all(np.array_equal(rows, other.rows(index)) for index, rows in one.chunks(_COMPARED_ELEMENTS))
