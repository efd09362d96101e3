"""Rotary position embedding."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.circle.reader.table import reads
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, Value
from nnferry.ops.slicing import slice_axis


@reads("ROPE")
def rotate(b: Builder, x: Value, sines: Value, cosines: Value, *, mode: str) -> Value:
    """Each element of the last axis's first half turns with its fellow in the second."""
    check_choice("the mode", mode, ["GPT_NEOX"])
    check_rank(x, 4)
    if sines.size != x.shape[3] or cosines.size != x.shape[3]:
        raise UnsupportedError("tables for more than one position")
    half = x.shape[3] // 2
    turned = b.concat(b.neg(slice_axis(b, x, 3, half)), slice_axis(b, x, 3, None, half), axis=3)
    return b.add(b.mul(x, cosines), b.mul(turned, sines))
