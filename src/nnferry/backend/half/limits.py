"""What float16 holds."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14  # below it precision fades, and a GPU may take the number for 0
LARGEST_EXACT_INTEGER = 2048


def magnitude(array: Array) -> float:
    """The largest finite one."""
    extreme = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return extreme if np.isfinite(extreme) else float(np.abs(array[np.isfinite(array)]).max(initial=0))
