"""`config.json`. Each key is read, or known to leave the arithmetic alone, or refused or named."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.huggingface.reader.families import FAMILIES
from nnferry.wire.json_text import parse_json
from nnferry.wire.mapped import map_file

_WRAPPERS = {"gemma3": "gemma3_text"}  # models that also see, and their decoder's family
_LARGEST_COUNT = 1 << 31
_HARMLESS = re.compile(
    r"_.*|.*(dropout|pdrop|token_ids?|version|dtype|_config)|architectures|auto_map|model_type|initializer_range|"
    r"use_cache|cache_implementation|pretraining_tp|is_llama_config|unsloth.*|hidden_activation|max_window_layers|"
    r"sliding_window_size|use_mrope|output_.*|return_dict|id2label|label2id|chunk_size_feed_forward|problem_type"
)
# What changes the arithmetic of some decoder, with the values that do not.
_ARITHMETIC: dict[str, tuple[Any, ...]] = {
    **{key: (None, False) for family in FAMILIES.values() for key in family.own_keys},
    **dict.fromkeys(("rope_interleaved", "rope_traditional", "use_bidirectional_attention", "alibi"), (None, False)),
    **dict.fromkeys(("clip_qkv", "num_local_experts", "num_experts", "attention_chunk_size"), (None, 0)),
    **dict.fromkeys(("lm_head_bias", "per_layer_config", "dual_chunk_attention_config"), (None, False, {})),
    **dict.fromkeys(("partial_rotary_factor", "logit_scale", "logits_scaling", "is_causal"), (None, 1)),
    **dict.fromkeys(("embedding_multiplier", "residual_multiplier"), (None, 1)),
}


class Settings:
    """A JSON object whose values are checked as they are asked for. None stands for null, and for an absent key."""

    def __init__(self, values: Mapping[str, Any], label: str) -> None:
        self.values = values
        self._label = label

    def invalid(self, key: str, expected: str) -> InvalidModelError:
        return InvalidModelError(f"{key} in {self._label} must be {expected}, not {self.values.get(key)!r:.60}")

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        number = default if self.values.get(key) is None else self.values[key]
        if type(number) is not int or not least <= number < _LARGEST_COUNT:
            raise self.invalid(key, f"a whole number from {least}")
        return number

    def number(self, key: str, default: float | None = None) -> float:
        number = default if self.values.get(key) is None else self.values[key]
        if not isinstance(number, int | float) or isinstance(number, bool) or not 1e-30 < number < 1e30:
            raise self.invalid(key, "a number above 0")
        return float(number)

    def optional_number(self, key: str) -> float | None:
        return None if self.values.get(key) is None else self.number(key)

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(flag := self.values.get(key, default), bool | None):
            raise self.invalid(key, "true or false")
        return bool(flag)

    def listed(self, key: str, length: int) -> list[Any] | None:
        items = self.values.get(key)
        if items is not None and not (isinstance(items, list) and len(items) >= length):
            raise self.invalid(key, f"a list of {length}")
        return None if items is None else items[:length]

    def numbers(self, key: str, length: int) -> list[float]:
        items = self.listed(key, length)
        if items is None or not all(isinstance(item, int | float) and 0 < item < math.inf for item in items):
            raise self.invalid(key, f"a list of {length} numbers above 0")
        return [Settings({key: item}, self._label).number(key) for item in items]

    def object(self, key: str) -> dict[str, Any]:
        if not isinstance(inner := self.values.get(key), dict | None):
            raise self.invalid(key, "an object")
        return inner or {}


class Config(Settings):
    """It holds only the keys that its family reads, with that family's defaults."""

    def __init__(self, given: Mapping[str, Any], model_type: str) -> None:
        self.family = FAMILIES[model_type]
        self.model_type = model_type
        self.notes: list[str] = []
        keys = self.family.keys
        super().__init__({key: given.get(key, default) for key, default in keys.items()}, "config.json")
        self._others = {key: item for key, item in given.items() if key not in keys}
        if given.get("quantization_config") or given.get("quantization"):
            raise UnsupportedError("it is already quantised (quantization_config); convert the original checkpoint")
        changed = [key for key, item in self._others.items() if not self._is_neutral(key, item)]
        if changed:
            raise UnsupportedError(f"config.json sets {', '.join(changed)}, which a {model_type} model does not have")

    def _is_neutral(self, key: str, item: Any) -> bool:
        if key == "layer_types" and isinstance(item, list):
            own = "sliding_attention" if self.values.get("sliding_window") else "full_attention"
            return all(kind == own for kind in item)
        is_harmless = key in ("hidden_activation", "max_window_layers")
        return is_harmless or key not in _ARITHMETIC or item in _ARITHMETIC[key]

    def finish(self) -> list[str]:
        """The notes for the summary."""
        unknown = [key for key in self._others if key not in _ARITHMETIC and not _HARMLESS.fullmatch(key)]
        ignored = (
            f"config.json has {', '.join(unknown)}, which transformers ignores for {self.model_type}, as does nnferry"
        )
        return self.notes + [ignored] * bool(unknown)


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(map_file(path), path)


def read_config(folder: Path) -> Config:
    given = read_json(folder / "config.json")
    model_type, settings = given.get("model_type"), Settings(given, "config.json")
    if not isinstance(model_type, str):
        raise settings.invalid("model_type", "a family's name")
    if model_type in _WRAPPERS:
        shared = {
            key: given[key] for key in ("eos_token_id", "tie_word_embeddings", "quantization_config") if key in given
        }
        config = Config(settings.object("text_config") | shared, _WRAPPERS[model_type])
        config.notes.append("only the decoder for text is converted, without the vision tower")
        return config
    if model_type not in FAMILIES:
        raise UnsupportedError(
            f"its model_type is {model_type:.60}, and the families that nnferry builds are {', '.join(FAMILIES)}. "
            "Export any other model with torch.export or to ONNX, and convert that"
        )
    if not all(str(name).endswith("ForCausalLM") for name in settings.listed("architectures", 1) or ()):
        raise UnsupportedError(f"its architectures are {given['architectures']!r:.80}, not a causal language model")
    return Config(given, model_type)
