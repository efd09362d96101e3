"""The geometry of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Dim, dims, require

SAME_UPPER, SAME_LOWER = "same_upper", "same_lower"

# Every spatial axis's start and then every end; or SAME_*, which stays symbolic so that it serves any size.
Pads = tuple[int, ...] | str


def window_span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def check_window(
    count: int, kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> None:
    for what, values in (("kernel sizes", kernel), ("strides", strides), ("dilations", dilations)):
        valid = len(values) == count and all(isinstance(value, int) and value > 0 for value in values)
        require(valid, f"needs {count} positive {what}, not {list(values)}")
    require(pads in (SAME_UPPER, SAME_LOWER) or len(pads) == 2 * count, f"needs {2 * count} pads, not {pads}")


def explicit_pads(
    sizes: Sequence[Dim], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> list[Dim]:
    """Starts then ends. SAME gives symbolic amounts only where a dynamic size meets a stride above 1."""
    if not isinstance(pads, str):
        return list(pads)
    totals = [
        dims.maximum((dims.ceil_div(size, stride) - 1) * stride + window_span(k, dilation) - size, 0)
        for size, k, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    smaller = [total // 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return smaller + larger if pads == SAME_UPPER else larger + smaller


def window_counts(
    sizes: Sequence[Dim],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
    ceil_mode: bool = False,
) -> list[Dim]:
    """How many windows fit on each axis. `ceil_mode` adds a partial one, unless it would start in the end padding."""
    check_window(len(sizes), kernel, strides, dilations, pads)
    if isinstance(pads, str):
        return list(map(dims.ceil_div, sizes, strides))
    require(min(pads) >= 0, f"pads {list(pads)} cannot be negative")
    counts = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span, before, after = window_span(kernel[axis], dilations[axis]), pads[axis], pads[len(sizes) + axis]
        slack = min(after - span + stride - 1, -1) if ceil_mode else after - span
        count = (size + before + slack) // stride + 1
        require(
            not dims.surely_le(count, 0), f"a window of {span} does not fit in size {size} padded by {before + after}"
        )
        counts.append(count)
    return counts
