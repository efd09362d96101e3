"""One description of a decoder, which every family's configuration comes down to."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.huggingface.reader.config import Config
from nnferry.formats.huggingface.reader.families import Family
from nnferry.formats.huggingface.reader.rope import Rope, read_rope
from nnferry.ops.decoder import MOST_POSITIONS
from nnferry.support.record import Record

MOST_LAYERS = 1024
DEEPEST_HEAD = 4096

_FULL, _SLIDING = "full_attention", "sliding_attention"
_ACTIVATIONS = {
    "silu": "silu", "swish": "silu", "relu": "relu", "gelu": "gelu", "gelu_new": "tanh gelu",
    "gelu_pytorch_tanh": "tanh gelu",
}  # fmt: skip


class Layer(Record):
    window: int | None
    rope: Rope | None


class Decoder(Record):
    family: Family
    vocabulary: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    depth: int  # of each head
    layers: Sequence[Layer]
    context: int
    activation: str
    epsilon: float
    biased: Collection[str]
    is_tied: bool
    embedding_scale: float
    query_scale: float  # besides the usual division by the root of the depth
    residual_scale: float
    logit_scale: float
    score_cap: float | None
    logit_cap: float | None


def describe(config: Config) -> Decoder:
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, depth = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads)
    if heads % key_heads:
        raise config.invalid("num_key_value_heads", "a divisor of num_attention_heads")
    if depth > DEEPEST_HEAD or config.count("num_hidden_layers") > MOST_LAYERS:
        raise LimitError(f"a decoder may have at most {MOST_LAYERS:,} layers, and heads of {DEEPEST_HEAD:,} elements")
    layers = _layers(config, depth)
    context = min(config.count("max_position_embeddings"), MOST_POSITIONS)
    valid = min([context, *(layer.rope.context for layer in layers if layer.rope and layer.rope.context)])
    if valid < context:
        config.notes.append(f"it is the source for up to {valid:,} tokens; beyond, the source turns its positions anew")
    biased = [*config.family.biased]
    biased += ["q_proj", "k_proj", "v_proj", "o_proj"] * config.flag("attention_bias")
    biased += ["gate_proj", "up_proj", "down_proj"] * config.flag("mlp_bias")
    score_scale = config.number("attention_multiplier", config.number("query_pre_attn_scalar", depth) ** -0.5)
    return Decoder(
        family=config.family,
        vocabulary=config.count("vocab_size"),
        width=width,
        inner_width=config.count("intermediate_size"),
        heads=heads,
        key_heads=key_heads,
        depth=depth,
        layers=[layer._replace(window=None) if (layer.window or 0) >= valid else layer for layer in layers],
        context=valid,
        activation=_activation(config),
        epsilon=config.number("rms_norm_eps"),
        biased=biased,
        is_tied=config.flag("tie_word_embeddings"),
        embedding_scale=math.sqrt(width) if config.family.is_gemma else config.number("embedding_multiplier", 1),
        query_scale=score_scale / depth**-0.5,
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
        score_cap=config.optional_number("attn_logit_softcapping"),
        logit_cap=config.optional_number("final_logit_softcapping"),
    )


def _activation(config: Config) -> str:
    key = "hidden_activation" if "hidden_activation" in config.values else "hidden_act"
    name = config.values[key]
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise UnsupportedError(f"its {key} is {name!r:.60}, and nnferry knows {', '.join(_ACTIVATIONS)}")
    is_misnamed = config.model_type == "gemma" and name == "gelu"  # in the first Gemma's published files
    return "tanh gelu" if is_misnamed else _ACTIVATIONS[name]


def _layers(config: Config, depth: int) -> list[Layer]:
    count = config.count("num_hidden_layers")
    interval = config.count("no_rope_layer_interval", count + 1)
    has_rope = config.listed("no_rope_layers", count) or [(index + 1) % interval for index in range(count)]
    is_switched_off = "max_window_layers" in config.values and not config.flag("use_sliding_window")
    window = None if is_switched_off or config.values.get("sliding_window") is None else config.count("sliding_window")
    kinds = config.listed("layer_types", count) or [
        _SLIDING if window and _slides(config, index, has_rope[index]) else _FULL for index in range(count)
    ]
    if not all(kind == _FULL or (kind == _SLIDING and window) for kind in kinds):
        raise UnsupportedError(f"its layer_types may be only {_FULL}, and {_SLIDING} if it has a sliding_window")
    ropes = {kind: read_rope(config, kind, depth) for kind in set(kinds)}
    return [
        Layer(window if kind == _SLIDING else None, ropes[kind] if turns else None)
        for kind, turns in zip(kinds, has_rope, strict=True)
    ]


def _slides(config: Config, index: int, has_rope: object) -> bool:
    if every := config.family.full_every:
        return (index + 1) % config.count("sliding_window_pattern", every) != 0
    if "no_rope_layers" in config.values:
        return config.flag("use_sliding_window") and not has_rope
    return index >= config.count("max_window_layers", 0, least=0)
