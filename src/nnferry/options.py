"""What the user asked for, as one record for each stage: reading, quantising, writing and verifying.

Whatever can be refused without a model is refused here. The command's help uses this module, so it loads no NumPy.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from nnferry.errors import UsageError
from nnferry.support.record import Record

if TYPE_CHECKING:
    from nnferry.ir import DType, Shape

Release: TypeAlias = "tuple[int, ...]"  # of a runtime: (3, 6) comes before (3, 6, 1)

IO_LAYOUTS = ("source", "nhwc")
IMAGE_INPUTS = ("rgb", "bgr", "rgba", "gray")
IMAGE_ORDERS = ("rgb", "bgr")
WEIGHT_MODES = tuple(f"w{bits}" for bits in range(8, 1, -1))
MODES = ("fp16", *WEIGHT_MODES, "dynamic", "int8")
RANGES = ("minmax", "percentile", "fitted")

_SMALLEST_BLOCK = 16
_APPLIES_TO = {
    "block_size": WEIGHT_MODES,
    "symmetric": WEIGHT_MODES,
    "ranges": ("int8", *WEIGHT_MODES),
    "integer_io": ("int8",),
}


class InputSpec(Record):
    shape: Shape
    dtype: DType | None = None


class PixelOptions(Record):
    """A picture's pixel, from 0 to 255, becomes (pixel - mean) * scale. Each is one number, or one for each channel."""

    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    order: str = "rgb"  # of the channels that the model takes
    camera: str | None = None  # with an `ImageInput`, its order: a sample is then the pixels as they are


class ImageInput(Record):
    """The file takes a camera's pixels in this order, and makes the model's own input of them."""

    order: str
    pixels: PixelOptions


class ReadOptions(Record):
    inputs: Mapping[str, InputSpec] = MappingProxyType({})  # an inner tensor's name cuts the graph
    outputs: Sequence[str] = ()  # empty means the source's own
    weights: Path | None = None
    signature: str | None = None
    approximate: bool = True  # may the target's own dynamic quantisation stand in for the source's?
    image_input: ImageInput | None = None


class QuantizeOptions(Record):
    mode: str
    calibration: Any = None  # a path, or an iterable of dicts
    block_size: int | None = None  # 0 is one scale for each channel; None is the target's best
    symmetric: bool | None = None
    mixed_precision: bool = True
    ranges: str = "minmax"
    keep_float: Sequence[str] = ()
    max_error: float | None = None
    integer_io: bool = False

    @property
    def bits(self) -> int:
        return {"fp16": 16, "dynamic": 8, "int8": 8}.get(self.mode) or int(self.mode[1:])


class WriteOptions(Record):
    approximate: bool = True  # may a faster, slightly different kernel stand in? Each use is noted in the summary
    external_weights: bool = False  # store weights outside the tables even when the model is under 2 GiB
    profile: str | None = None  # one of the format's `profiles`; a format that lacks it writes as usual
    io_layout: str | None = None
    oldest_runtime: Release | None = None  # the file must be right from this release on
    context: int | None = None  # the tokens that a cache of fixed length holds


class HalfPrecision(Record):
    """How a format's runtimes compute when an app asks for float16."""

    setting: str  # to follow "it may be wrong"
    remedy: str
    sums_in_half: Sequence[str]  # the ops that also keep their running totals in float16
    saturates: bool = False  # an input or a constant beyond the range becomes the largest number, not infinity

    def warning(self, cause: str) -> str:
        return f"it may be wrong {self.setting}: {cause}; {self.remedy}"

    def is_warned_of(self, notes: Sequence[str]) -> bool:
        return any(self.setting in note for note in notes)


class VerifyOptions(Record):
    tolerance: float | None = None
    layers: bool = False  # measure inner tensors even when the outputs agree
    signature: str | None = None  # the file's, if it is not the source's


def check_io_layout(io_layout: str | None) -> None:
    if io_layout not in (None, *IO_LAYOUTS):
        raise UsageError(f"the layout must be {' or '.join(IO_LAYOUTS)}, not {io_layout!r}")


def parse_releases(given: Any) -> list[Release]:
    """From None, "X.Y", "X.Y.Z" or a list of them. A number will not do, since 2.20 is 2.2."""
    texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for text in texts:
        if not (isinstance(text, str) and re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,8}){1,2}", text)):
            raise UsageError(f'the oldest runtime is a release such as "3.2" or "2.14", not {text!r}')
    return [tuple(map(int, text.split("."))) for text in texts]


def format_release(release: Release) -> str:
    return ".".join(map(str, release))


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise UsageError(f"the tolerance must be a number, 0 or more, not {tolerance!r}")


def pixel_options(mean: Any, scale: Any, order: str, image_input: str | None) -> tuple[PixelOptions, ImageInput | None]:
    """How pictures become samples, and what the file does to them first."""
    if order not in IMAGE_ORDERS:
        raise UsageError(f"the model's order of channels must be {' or '.join(IMAGE_ORDERS)}, not {order!r}")
    if image_input not in (None, *IMAGE_INPUTS):
        raise UsageError(f"the image input must be one of {', '.join(IMAGE_INPUTS)}, not {image_input!r}")
    means, scales = _numbers(0 if mean is None else mean, "mean"), _numbers(1 if scale is None else scale, "scale")
    own = PixelOptions(means, scales, order)
    return (own, None) if image_input is None else (PixelOptions(camera=image_input), ImageInput(image_input, own))


def _numbers(given: Any, what: str) -> tuple[float, ...]:
    items = given.tolist() if hasattr(given, "tolist") else given
    try:
        numbers = tuple(map(float, items if isinstance(items, list | tuple) else [items]))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"the image {what} is a number, or one for each channel, not {given!r}")
    return numbers[:1] if len(set(numbers)) == 1 else numbers


def quantize_options(mode: str | None, **keywords: Any) -> QuantizeOptions | None:
    """None if nothing is to be quantised. An option that would have no effect is refused."""
    defaults = QuantizeOptions._defaults
    given = {name: item for name, item in keywords.items() if not _is_default(item, defaults[name])}
    if mode is None:
        if given:
            raise UsageError(f"{_flag(next(iter(given)))} needs --quantize")
        return None
    if mode not in MODES:
        raise UsageError(
            f"the quantisation mode must be fp16, w8, w4, dynamic, int8, or w2 to w7 for MNN, not {mode!r}"
        )
    for name in given:
        if mode not in _APPLIES_TO.get(name, MODES):
            raise UsageError(f"{_flag(name)} does not apply to --quantize {mode}")
    if isinstance(given.get("keep_float"), str):
        given["keep_float"] = [given["keep_float"]]
    options = QuantizeOptions(mode, **given)
    _check_quantize_options(options)
    return options


def _is_default(item: Any, default: Any) -> bool:
    is_empty = isinstance(item, list | tuple) and not item and default == ()
    return item is None or is_empty or (isinstance(item, int | float | str) and item == default)


def _flag(name: str) -> str:
    return "--no-mixed-precision" if name == "mixed_precision" else f"--{name.replace('_', '-')}"


def _check_quantize_options(options: QuantizeOptions) -> None:
    block = options.block_size
    limit = options.max_error
    patterns = options.keep_float
    if options.mode == "int8" and options.calibration is None:
        raise UsageError("--quantize int8 needs typical inputs to measure ranges on; give them with --calibration PATH")
    if block is not None and not (type(block) is int and block >= 0 and block % _SMALLEST_BLOCK == 0):
        raise UsageError(f"the block size must be a multiple of {_SMALLEST_BLOCK}, or 0 for none, not {block!r}")
    if options.ranges not in RANGES:
        raise UsageError(f"the range method must be {' or '.join(RANGES)}, not {options.ranges!r}")
    if options.ranges == ("fitted" if options.mode == "int8" else "percentile"):
        raise UsageError(f"--ranges {options.ranges} does not apply to --quantize {options.mode}")
    if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
        raise UsageError(f"the largest error must be a number above 0, not {limit!r}")
    if not isinstance(patterns, Sequence) or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise UsageError(f"keep_float takes layer names or patterns, not {patterns!r}")
