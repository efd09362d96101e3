"""Matrix products and diagonals."""

from __future__ import annotations

from nnferry.formats.tflite.reader.quantization import real_bias
from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.diagonals import set_diagonal
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.movement import reshape_to


@reads("FULLY_CONNECTED", numbers="weights")
def fully_connected(
    b: Builder, x: Value, weight: Value, bias: Value | None, *, weights_format: str, keep_num_dims: bool
) -> Value:
    """Without `keep_num_dims`, the data is cut into rows as long as the weights', whatever its shape."""
    check_choice("the weights format", weights_format, ["DEFAULT"])
    check_rank(weight, 2, "the weights")
    bias = real_bias(b, bias, x, weight)
    depth = weight.shape[1]
    if (not keep_num_dims and x.rank != 2) or (x.rank == 2 and dims.surely_different(x.shape[1], depth)):
        require(not keep_num_dims and depth != 0, f"weights {weight.type} do not fit {x.type}")
        rows = dims.exact_quotient(x.size, depth)
        x = b.reshape(x, [-1, depth]) if rows is None else reshape_to(b, x, [rows, depth])
    return b.linear(x, weight, bias)


@reads("BATCH_MATMUL", numbers="weights")
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return b.matmul(x, y, transpose_x=adj_x, transpose_y=adj_y)


@reads("MATRIX_SET_DIAG")
def matrix_set_diag(b: Builder, x: Value, diagonal: Value) -> Value:
    return set_diagonal(b, x, diagonal)


@reads("MATRIX_DIAG")
def matrix_diag(b: Builder, diagonal: Value) -> Value:
    require(diagonal.rank > 0, "a diagonal cannot be a scalar")
    zeros = b.broadcast_to(b.value(0, diagonal.dtype), [*diagonal.shape, diagonal.shape[-1]])
    return matrix_set_diag(b, zeros, diagonal)
