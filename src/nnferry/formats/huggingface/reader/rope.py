"""The frequencies of rotary positions, under each kind of scaling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.huggingface.reader.config import Config, Settings
from nnferry.ir import Array
from nnferry.support.record import Record

_ORIGINAL = "original_max_position_embeddings"
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_SHARED_KEYS = {"rope_type", "type", "rope_theta", "partial_rotary_factor", _ORIGINAL}


class Rope(Record):
    frequencies: tuple[float, ...]
    magnitude: float = 1.0
    context: int | None = None  # beyond it, the frequencies would change with the length


_Scaling = Callable[[Array, Settings, int], Rope]  # from the plain frequencies, its settings, and the model's context


def _plain(frequencies: Array, settings: Settings, context: int) -> Rope:
    return Rope(tuple(frequencies))


def _linear(frequencies: Array, settings: Settings, context: int) -> Rope:
    return Rope(tuple(frequencies / settings.number("factor")))


def _dynamic(frequencies: Array, settings: Settings, context: int) -> Rope:
    return Rope(tuple(frequencies), context=context)


def _blended(frequencies: Array, factor: float, slowed: Array) -> tuple[float, ...]:
    share = slowed.clip(0, 1)
    return tuple(frequencies * (1 - share + share / factor))


def _llama3(frequencies: Array, settings: Settings, context: int) -> Rope:
    low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if high <= low:
        raise settings.invalid("high_freq_factor", "above low_freq_factor")
    turns = frequencies * settings.count(_ORIGINAL, context) / math.tau
    return Rope(_blended(frequencies, settings.number("factor"), (high - turns) / (high - low)))


def _yarn(frequencies: Array, settings: Settings, context: int) -> Rope:
    original, pairs = settings.count(_ORIGINAL, context), len(frequencies)
    factor = settings.number("factor", context / original)

    def pair_with(turns: float) -> float:
        return pairs * math.log(original / (turns * math.tau)) / math.log(settings.number("rope_theta"))

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first, last = pair_with(settings.number("beta_fast", 32)), pair_with(settings.number("beta_slow", 1))
    first, last = max(math.floor(first), 0), min(math.ceil(last), 2 * pairs - 1)
    own, overall = (settings.values.get(key) and settings.number(key) for key in ("mscale", "mscale_all_dim"))
    magnitude = settings.number("attention_factor", gain(own) / gain(overall) if own and overall else gain(1))
    return Rope(_blended(frequencies, factor, (np.arange(pairs) - first) / (last - first or 0.001)), magnitude)


def _longrope(frequencies: Array, settings: Settings, context: int) -> Rope:
    original = settings.count(_ORIGINAL, context, least=2)
    stretch = math.log(max(settings.number("factor", context / original), 1))
    magnitude = settings.number("attention_factor", math.sqrt(1 + stretch / math.log(original)))
    return Rope(tuple(frequencies / settings.numbers("short_factor", len(frequencies))), magnitude, original)


_SCALINGS: dict[str, tuple[_Scaling, str]] = {
    "default": (_plain, ""),
    "linear": (_linear, "factor"),
    "dynamic": (_dynamic, "factor"),
    "llama3": (_llama3, "factor low_freq_factor high_freq_factor"),
    "yarn": (_yarn, "factor attention_factor beta_fast beta_slow mscale mscale_all_dim"),
    "longrope": (_longrope, "factor attention_factor short_factor long_factor"),
}


def _parameters(config: Config, layer_type: str) -> dict[str, Any]:
    """Older configurations keep the base beside the scaling. Gemma 3 has another for its windows, which is unscaled."""
    is_local = layer_type == "sliding_attention" and "rope_local_base_freq" in config.values
    given = config.object("rope_parameters")
    if _LAYER_TYPES.intersection(given):
        given = Settings(given, "rope_parameters").object(layer_type)
    scaling = {} if is_local else config.object("rope_scaling")
    base = config.values["rope_local_base_freq" if is_local else "rope_theta"]
    outer = {"rope_theta": base, "partial_rotary_factor": config.values.get("partial_rotary_factor")}
    original = {_ORIGINAL: config.values[_ORIGINAL]} if config.values[_ORIGINAL] else {}
    return outer | (scaling or given) | original


def read_rope(config: Config, layer_type: str, depth: int) -> Rope:
    settings = Settings(values := _parameters(config, layer_type), "the rotary settings")
    kind = values.get("rope_type", values.get("type", "default"))
    kind = "longrope" if config.family.is_fused and kind in ("su", "yarn") else kind  # Phi-3's earlier names for it
    if not isinstance(kind, str) or kind not in _SCALINGS:
        raise UnsupportedError(f"its rope_type is {kind!r:.60}, and nnferry knows {', '.join(_SCALINGS)}")
    scaling, own_keys = _SCALINGS[kind]
    unknown = {key for key, item in values.items() if item is not None} - _SHARED_KEYS - {*own_keys.split()}
    share = settings.number("partial_rotary_factor", 1)
    if share != 1 and "partial_rotary_factor" not in config.values:
        unknown.add("partial_rotary_factor")
    if unknown:
        raise UnsupportedError(f"its rotary settings have {', '.join(sorted(unknown))}, which nnferry cannot honour")
    turned, base = int(depth * share), settings.number("rope_theta")
    if turned % 2 or not 0 < turned <= depth:
        raise UnsupportedError(f"its rotary positions would turn {turned} of each head's {depth} elements")
    if base <= 1:
        raise settings.invalid("rope_theta", "above 1")
    return scaling(base ** -(np.arange(0, turned, 2) / turned), settings, config.count("max_position_embeddings"))
