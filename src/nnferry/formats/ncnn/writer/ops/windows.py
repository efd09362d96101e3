"""What the settings of convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.formats.ncnn.writer.net import Settings
from nnferry.ir import Dim
from nnferry.ops.windows import Pads, Sizes, explicit_pads, static, window_span


def per_axis(keys: Sequence[int], values: Sequence[int]) -> Settings:
    """The keys go from the last axis."""
    return dict(zip(keys, values[::-1], strict=False))


def same_or_fixed_pads(
    sizes: Sequence[Dim], kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Pads
) -> Pads | None:
    """None if ncnn has no such padding: where a stride passes its window, SAME would crop."""
    amounts = explicit_pads(sizes, kernel, strides, dilations, pads)
    amounts = [0 if isinstance(pads, str) and taps == 1 else n for n, taps in zip(amounts, 2 * kernel, strict=True)]
    if all(isinstance(amount, int) for amount in amounts):
        return static(amounts)
    spans = map(window_span, kernel, dilations)
    return pads if all(span >= stride for span, stride in zip(spans, strides, strict=True)) else None
