"""ATen's ordinary operators on quantised tensors: they compute on the real numbers, and the result is rounded again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.promotion import Copy
from nnferry.formats.torch.reader.values import Quantized, leaves
from nnferry.ir import Builder, Value
from nnferry.ops.quantization import integer_range

_SPATIAL = (
    "max_pool", "avg_pool", "adaptive_avg_pool", "_adaptive_avg_pool", "reflection_pad", "replication_pad",
    "upsample_nearest", "_upsample_nearest_exact",
)  # fmt: skip
# Besides the views, these keep their first operand's scale and zero point.
_KEEPING = frozenset((
    *(f"{name}{count}d" for name in _SPATIAL for count in (1, 2, 3)),
    "upsample_bilinear2d", "__interpolate", "mean", "std", "max", "min", "topk", "sort",
    "relu", "relu6", "hardtanh", "clamp", "clamp_min", "clamp_max", "leaky_relu", "gelu", "threshold",
    "cat", "concat", "stack", "pad", "constant_pad_nd", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle",
    "clone", "index", "index_select", "gather", "flip", "repeat", "masked_fill",
    "dropout", "feature_dropout", "cpu",
))  # fmt: skip
_FIXED_RANGES = {"sigmoid": (0, 1), "hardsigmoid": (0, 1), "tanh": (-1, 1)}
_GIVING_NO_FLOATS = ("size", "shape", "dim", "ndim", "numel", "len", "argmax", "eq", "ne", "lt", "le", "gt", "ge")


# Second names of ATen's operators, for quantised tensors alone.
ALIASES = {
    **{f"quantized::{name}": name for name in ("max_pool1d", "max_pool2d", "clamp", "threshold")},
    **{f"quantized_max_pool{count}d": f"max_pool{count}d" for count in (1, 2, 3)},
}


def takes_quantized(name: str) -> bool:
    return name in _KEEPING or name in _FIXED_RANGES or name in _GIVING_NO_FLOATS


def real_numbers(b: Builder, item: Any) -> Any:
    if isinstance(item, list | tuple):
        return [real_numbers(b, child) for child in item]
    return item.real(b) if isinstance(item, Quantized) else item


def on_real_numbers(name: str, compute: Callable[..., Any], b: Builder, first: Any) -> Any:
    like = next((leaf for leaf in leaves(first) if isinstance(leaf, Quantized)), None)
    real = real_numbers(b, first)
    result = compute(b, real)
    if result is real:
        return first

    def rounded(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return type(item)(map(rounded, item))
        if isinstance(item, Copy):
            return rounded(item.value)
        if not isinstance(item, Value) or not item.is_float or like is None:
            return item
        if like.params.axis is not None:
            raise UnsupportedError("a tensor with a scale for each channel must be dequantised first")
        if name in _FIXED_RANGES:
            return _in_range(b, item, like, *_FIXED_RANGES[name])
        return like.rounding(b, item)

    return rounded(result)


def _in_range(b: Builder, x: Value, like: Quantized, low: int, high: int) -> Quantized:
    dtype = like.integers.dtype
    if dtype != np.int8 and dtype != np.uint8:
        raise UnsupportedError(f"it is supported on 8-bit tensors, not {dtype.name}")
    scale = (high - low) / 256
    return like.rounding(b, x, scale, integer_range(dtype)[0] - round(low / scale))
