"""An inspection's facts in words, for the terminal and the page alike."""

from __future__ import annotations

from nnferry.report import Tensor


def format_count(count: int | None) -> str:
    if count is None:
        return "unknown"
    unit, size = next(((unit, size) for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)) if count >= size), ("", 1))
    return f"{count / size:.1f} {unit}" if unit else str(count)


def format_type(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{', '.join(map(str, tensor.shape))}]"
