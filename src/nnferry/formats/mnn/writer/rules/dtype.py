"""Integers of other widths than the int32 in which MNN computes them."""

from __future__ import annotations

from typing import Final

from nnferry.backend.rules.dtype import SMALL_INTEGERS, widen
from nnferry.backend.wide_integers import is_wide
from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Node
from nnferry.passes.rewrite import Rules

_OVERFLOWING: Final = (
    "add", "sub", "mul", "div", "floor_div", "neg", "square", "shift_left", "prelu", "matmul", "reduce_sum",
    "reduce_prod", "reduce_mean", "cumsum", "cumprod",
)  # fmt: skip

RULES = Rules(widen(SMALL_INTEGERS, *_OVERFLOWING))  # the cast back to the narrow type wraps


@RULES.on("bit_not", "neg")
def refuse_wide_unsigned_results(b: Builder, node: Node) -> None:
    dtype = node.output.dtype
    if dtype.kind == "u" and is_wide(dtype):
        raise UnsupportedError(f"{node.op} of {dtype.name}, whose results do not fit int32")
