"""The shape of an operator's weights."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.frontend.operands import check_rank
from nnferry.ir import Value, require


def static_shape(weight: Value, rank: int, what: str = "the weights") -> tuple[int, ...]:
    check_rank(weight, rank, what)
    if not weight.type.is_static:
        raise UnsupportedError(f"a dynamic shape for {what}")
    require(weight.size != 0, f"{what} cannot be {weight.type}")
    return weight.type.static_shape
