"""Matrix products."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, Builder, TensorType, Value, op, require
from nnferry.ir.types import broadcast_shapes, same_size
from nnferry.ops.elementwise import FLOATS, NUMBERS, check_operands
from nnferry.ops.movement import move_axis


@op("matmul")
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> TensorType:
    """Both operands have rank 2 or more, and their leading axes broadcast. For vectors, see `numpy_matmul`."""
    check_operands(NUMBERS, x, y)
    require(min(x.rank, y.rank) >= 2, f"cannot multiply {x.type} by {y.type}")
    rows, inner = reversed(x.shape[-2:]) if transpose_x else x.shape[-2:]
    other_inner, columns = reversed(y.shape[-2:]) if transpose_y else y.shape[-2:]
    same_size(inner, other_inner, "the inner sizes of a matrix product")
    return TensorType(x.dtype, (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns))


@matmul.reference
def _(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return np.asarray((x.mT if transpose_x else x) @ (y.mT if transpose_y else y))


@matmul.expansion
def _(b: Builder, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Value | None:
    if transpose_x or transpose_y:
        return b.matmul(move_axis(b, x, -1, -2) if transpose_x else x, move_axis(b, y, -1, -2) if transpose_y else y)
    if x.is_float:
        return None  # every product at once would take too much memory to be the right answer for floats
    return b.squeeze(b.reduce_sum(b.mul(b.unsqueeze(x, axes=[-1]), b.unsqueeze(y, axes=[-3])), axes=[-2]), axes=[-2])


def numpy_matmul(b: Builder, x: Value, y: Value) -> Value:
    """NumPy's `@`, where a vector is a row on the left and a column on the right."""
    added_axes = []
    if x.rank == 1:
        x = b.unsqueeze(x, axes=[0])
        added_axes.append(-2)
    if y.rank == 1:
        y = b.unsqueeze(y, axes=[1])
        added_axes.append(-1)
    return b.squeeze(b.matmul(x, y), axes=added_axes)


@op("linear", has_weights=True)
def linear(x: Value, weight: Value, bias: Value | None = None) -> TensorType:
    """x [..., in] times weight [out, in] transposed, plus bias [out]."""
    check_operands(FLOATS, x, weight, *filter(None, [bias]))
    require(x.rank >= 1 and weight.rank == 2, f"cannot apply weights {weight.type} to {x.type}")
    same_size(x.shape[-1], weight.shape[1], "the input features of the data and of the weights")
    if bias is not None:
        require(bias.rank == 1, f"the bias must be a vector, not {bias.type}")
        same_size(bias.shape[0], weight.shape[0], "the output features of the bias and of the weights")
    return TensorType(x.dtype, (*x.shape[:-1], weight.shape[0]))


linear.reference(lambda x, weight, bias: x @ weight.T + (0 if bias is None else bias))


@linear.expansion
def _(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    product = numpy_matmul(b, x, b.transpose(weight, perm=(1, 0)))
    return product if bias is None else b.add(product, bias)
