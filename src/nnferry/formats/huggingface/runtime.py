"""transformers, in float32. It is never allowed the network, or code from the folder."""

from __future__ import annotations

import os
from collections.abc import Mapping

from nnferry.formats.runtime import Request, Runner
from nnferry.ir.types import Array, Tensors

_PARTS = ("key", "value")


def load(request: Request) -> Runner:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(
        request.path, dtype=torch.float32, attn_implementation="eager", trust_remote_code=False, use_safetensors=True
    ).eval()

    def run(feeds: Mapping[str, Array]) -> Tensors:
        cache = DynamicCache()  # without the model's configuration, it keeps what a window no longer sees
        for layer in range(len(feeds) // len(_PARTS)):
            cache.update(*(torch.tensor(feeds[f"past_key_values.{layer}.{part}"]) for part in _PARTS), layer)
        with torch.no_grad():
            results = {"logits": model(torch.tensor(feeds["input_ids"]), past_key_values=cache, use_cache=True).logits}
        for layer, kept in enumerate(cache.layers):
            results |= {f"present.{layer}.key": kept.keys, f"present.{layer}.value": kept.values}
        return {name: results[name].numpy() for name in request.outputs or results}

    return run
