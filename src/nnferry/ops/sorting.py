"""Selection by order."""

from __future__ import annotations

from nnferry.ir import INT64, AxisRule, TensorType, Value, dims, op, require
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.movement import or_fresh


@op("top_k", axis_rule=AxisRule(), index_operands=(1,))
def top_k(x: Value, k: Value, *, axis: int, largest: bool = True) -> list[TensorType]:
    """The k extreme values, sorted, and their positions. Of equal values, the earlier comes first."""
    check_operands(NUMBERS, x)
    check_operands(INTEGERS, k)
    require(k.rank == 0, "k must be a scalar")
    count = or_fresh(k.elements()[0])
    require(not dims.surely_le(x.shape[axis] + 1, count), f"cannot take {count} of {x.shape[axis]} values")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return [x.type.with_shape(shape), TensorType(INT64, shape)]
