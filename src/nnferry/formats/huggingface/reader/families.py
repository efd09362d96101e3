"""How each family of decoders differs from Llama. The defaults are those that transformers gives to absent keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from nnferry.support.record import Record

_SHARED = {
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": None, "head_dim": None, "max_position_embeddings": 2048,
    "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": False, "rope_theta": 1e4, "rope_scaling": None,
    "rope_parameters": None, "original_max_position_embeddings": None, "eos_token_id": None,
}  # fmt: skip


class Family(Record):
    own_keys: Mapping[str, Any]  # those that it reads besides Llama's, or with other defaults
    biased: tuple[str, ...] = ()  # the layers that have a bias whatever the configuration says
    norms: Literal["before", "after", "both"] = "before"  # of attention and of the feed-forward layers
    query_norm: Literal["head", "whole"] | None = None  # of keys too
    is_gemma: bool = False  # its norms' weights count from 1, and its embeddings are scaled by the root of the width
    is_fused: bool = False  # one matrix for query, key and value, and one for gate and up
    full_every: int | None = None  # the other layers have the window, unless `layer_types` says otherwise

    @property
    def keys(self) -> dict[str, Any]:
        return _SHARED | dict(self.own_keys)


_BIASES = {"attention_bias": False, "mlp_bias": False}
_QWEN = {
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
    "use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28, "layer_types": None,
}  # fmt: skip
_GEMMA = {
    "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
    "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192,
    "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True, "attention_bias": False,
}  # fmt: skip
_LATER_GEMMA = _GEMMA | {
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
    "num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
    "sliding_window": 4096, "layer_types": None,
}  # fmt: skip
_GEMMA3 = _LATER_GEMMA | {
    "vocab_size": 262208, "max_position_embeddings": 131072, "final_logit_softcapping": None, "rope_theta": 1e6,
    "rope_local_base_freq": 1e4, "sliding_window_pattern": 6,
}  # fmt: skip
_MISTRAL = {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}
_PHI3 = {
    "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "sliding_window": None,
    "partial_rotary_factor": 1.0,
}  # fmt: skip
_SMOLLM3 = _BIASES | {
    "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
    "num_key_value_heads": 4, "max_position_embeddings": 32768, "tie_word_embeddings": True, "rope_theta": 2e6,
    "use_sliding_window": False, "sliding_window": None, "layer_types": None, "no_rope_layers": None,
    "no_rope_layer_interval": 4,
}  # fmt: skip
_MULTIPLIERS = ("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling")
_CAPS = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}

FAMILIES = {
    "llama": Family(_BIASES),
    "mistral": Family(_MISTRAL),
    "qwen2": Family(_QWEN, biased=("q_proj", "k_proj", "v_proj")),
    "qwen3": Family(_QWEN | {"head_dim": 128, "attention_bias": False}, query_norm="head"),
    "gemma": Family(_GEMMA, is_gemma=True),
    "gemma2": Family(_LATER_GEMMA | _CAPS, norms="both", is_gemma=True, full_every=2),
    "gemma3_text": Family(_GEMMA3, norms="both", query_norm="head", is_gemma=True, full_every=6),
    "phi3": Family(_PHI3, is_fused=True),
    "smollm3": Family(_SMOLLM3),
    "granite": Family(_BIASES | dict.fromkeys(_MULTIPLIERS, 1.0)),
    "olmo2": Family(
        {"vocab_size": 50304, "rms_norm_eps": 1e-5, "attention_bias": False}, norms="after", query_norm="whole"
    ),
}
