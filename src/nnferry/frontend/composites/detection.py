"""The default boxes of an SSD detector."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir import require

_MOST_SETTINGS = 256


def prior_sizes(
    smallest: Sequence[float], largest: Sequence[float], aspect_ratios: Sequence[float], flip: bool
) -> list[tuple[float, float]]:
    """The widths and heights of the boxes at each place, in Caffe's order."""
    require(len(smallest) and len(largest) in (0, len(smallest)), "it needs min sizes, and a max size for each or none")
    numbers = (*smallest, *largest, *aspect_ratios)
    require(all(0 < number < 1e9 for number in numbers), "its sizes and ratios must be positive")
    require(len(numbers) <= _MOST_SETTINGS, f"it has more than {_MOST_SETTINGS} sizes and ratios")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, side in enumerate(smallest):
        squares = [side, math.sqrt(side * largest[index])] if len(largest) else [side]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes
