"""Rounding as C does it."""

from __future__ import annotations

from nnferry.ir import Builder, Value


def round_half_away(b: Builder, x: Value) -> Value:
    """Adding a half first would also round up the float just below one."""
    size = b.abs(x)
    whole = b.floor(size)
    return b.mul(b.sign(x), b.where(b.greater_equal(b.sub(size, whole), 0.5), b.add(whole, 1), whole))
