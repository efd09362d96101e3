"""What the user asked of quantisation, checked before any model is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnferry.errors import UsageError

WEIGHT_MODES = tuple(f"w{bits}" for bits in range(8, 1, -1))
MODES = ("fp16", *WEIGHT_MODES, "int8")
RANGES = ("minmax", "percentile")

_SMALLEST_BLOCK = 16

_APPLIES_TO = {
    "block_size": WEIGHT_MODES,
    "symmetric": WEIGHT_MODES,
    "ranges": ("int8",),
    "integer_io": ("int8",),
}


class Settings(NamedTuple):
    mode: str
    calibration: Any = None  # a path, or an iterable of dicts
    block_size: int | None = None  # 0 is one scale for each channel; None is the target's best
    symmetric: bool | None = None
    mixed_precision: bool = True
    ranges: str = "minmax"
    keep_float: Sequence[str] = ()
    max_error: float | None = None
    integer_io: bool = False
    image_mean: float | Sequence[float] = 0.0
    image_scale: float | Sequence[float] = 1.0

    @property
    def bits(self) -> int:
        return {"fp16": 16, "int8": 8}.get(self.mode) or int(self.mode[1:])


def settings_for(mode: str | None, **options: Any) -> Settings | None:
    """None if nothing is to be quantised. An option that would have no effect is refused."""
    defaults = Settings._field_defaults
    given = {name: item for name, item in options.items() if not _is_default(item, defaults[name])}
    if mode is None:
        if given:
            raise UsageError(f"{_flag(next(iter(given)))} needs --quantize")
        return None
    if mode not in MODES:
        raise UsageError(f"the quantisation mode must be fp16, w8, w4, int8, or w2 to w7 for MNN, not {mode!r}")
    for name in given:
        if mode not in _APPLIES_TO.get(name, MODES):
            raise UsageError(f"{_flag(name)} does not apply to --quantize {mode}")
    if isinstance(given.get("keep_float"), str):
        given["keep_float"] = [given["keep_float"]]
    settings = Settings(mode, **given)
    _check(settings)
    return settings


def _is_default(item: Any, default: Any) -> bool:
    is_empty = isinstance(item, list | tuple) and not item and default == ()
    return item is None or is_empty or (isinstance(item, int | float | str) and item == default)


def _flag(name: str) -> str:
    return "--no-mixed-precision" if name == "mixed_precision" else f"--{name.replace('_', '-')}"


def _check(settings: Settings) -> None:
    block, limit, patterns = settings.block_size, settings.max_error, settings.keep_float
    if settings.mode == "int8" and settings.calibration is None:
        raise UsageError("--quantize int8 needs typical inputs to measure ranges on; give them with --calibration PATH")
    if block is not None and not (type(block) is int and block >= 0 and block % _SMALLEST_BLOCK == 0):
        raise UsageError(f"the block size must be a multiple of {_SMALLEST_BLOCK}, or 0 for none, not {block!r}")
    if settings.ranges not in RANGES:
        raise UsageError(f"the range method must be {' or '.join(RANGES)}, not {settings.ranges!r}")
    if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
        raise UsageError(f"the largest error must be a number above 0, not {limit!r}")
    if not isinstance(patterns, Sequence) or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise UsageError(f"keep_float takes layer names or patterns, not {patterns!r}")
