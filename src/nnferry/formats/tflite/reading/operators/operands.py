"""The shape of an operator's weights."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.ir import Value, require
from nnferry.ops.operands import check_rank


def static_shape(weight: Value, rank: int, what: str = "the weights") -> tuple[int, ...]:
    check_rank(weight, rank, what)
    if not weight.type.is_static:
        raise UnsupportedError(f"a dynamic shape for {what}")
    require(weight.size != 0, f"{what} cannot be {weight.type}")
    return weight.type.static_shape
