"""Matrix products, triangles and determinants."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import (
    expect_floats,
    expect_rank,
    expect_rank_from,
    in_type,
    scalar,
    static_size,
)
from nnferry.formats.onnx.reader.table import NodeContext, reads
from nnferry.ir import INT64, Builder, Value
from nnferry.ir.types import same_size
from nnferry.ops.matrices import numpy_matmul
from nnferry.ops.slicing import slice_axis

_LARGEST_DETERMINANT = 256


@reads("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    expect_rank_from(x, 1)
    expect_rank_from(y, 1)
    return numpy_matmul(b, x, y)


@reads("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None,
    *,
    ctx: NodeContext,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    broadcast: int = 0,
) -> Value:
    """The early `broadcast` only permits what later opsets always do."""
    if ctx.opset < 29:
        if x.rank == 1:  # ONNX Runtime takes a vector for a row
            x = b.unsqueeze(x, axes=[0])
        expect_rank(x, 2, "A")
    expect_rank_from(x, 1, "A")
    expect_rank(y, 2, "B")
    if x.rank == 1:
        product = b.squeeze(b.matmul(b.unsqueeze(x, axes=[0]), y, transpose_y=bool(trans_b)), axes=[0])
    else:
        product = b.matmul(x, y, transpose_x=bool(trans_a), transpose_y=bool(trans_b))
    product = product if alpha == 1 else b.mul(product, in_type(alpha, x))
    if addend is None or beta == 0:
        return product
    return b.add(product, addend if beta == 1 else b.mul(addend, in_type(beta, addend)))


@reads("GroupedMatMul")
def grouped_matmul(
    b: Builder, x: Value, weights: Value, groups: Value, bias: Value | None, *, trans_b: int = 0
) -> Value:
    expect_rank(x, 2)
    expect_rank(weights, 3, "the weights")
    expect_rank(groups, 2, "the group indices")
    product = b.matmul(b.unsqueeze(x, axes=[1, 2]), b.gather(weights, groups, axis=0), transpose_y=bool(trans_b))
    product = b.squeeze(product, axes=[2])
    return product if bias is None else b.add(product, b.gather(bias, groups, axis=0))


@reads("Einsum")
def contraction(b: Builder, first: Value, *others: Value, equation: str) -> Value:
    from nnferry.frontend.composites.einsum import einsum  # rare, in a family that most models load

    return einsum(b, equation, [first, *others])


@reads("Det")
def determinant(b: Builder, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, which takes one row and column off in each step."""
    expect_floats(x)
    expect_rank_from(x, 2)
    size = static_size(same_size(x.shape[-2], x.shape[-1], "the rows and columns"), "the size of the matrix")
    if not 0 < size <= _LARGEST_DETERMINANT:
        raise UnsupportedError(f"the matrix must have from 1 to {_LARGEST_DETERMINANT} rows")
    total = b.value(1, x.dtype)
    for rows in range(size, 1, -1):
        best = b.arg_max(b.abs(slice_axis(b, x, -1, 0, 1)), axis=-2)
        is_best = b.equal(b.unsqueeze(b.range(0, rows, 1), axes=[1]), best)
        pivot_row = b.reduce_sum(b.where(is_best, x, 0), axes=[-2])
        others = slice_axis(b, b.where(is_best, slice_axis(b, x, -2, 0, 1), x), -2, 1)
        pivot = slice_axis(b, pivot_row, -1, 0, 1)
        total = b.mul(total, b.where(b.equal(best, 0), pivot, b.neg(pivot)))
        factors = b.div(slice_axis(b, others, -1, 0, 1), b.where(b.equal(pivot, 0), 1, pivot))
        x = b.sub(slice_axis(b, others, -1, 1), b.mul(factors, slice_axis(b, pivot_row, -1, 1)))
    return b.squeeze(b.mul(total, x), axes=[-2, -1])


def diagonal_offsets(b: Builder, x: Value) -> Value:
    """Column minus row, for each element of x's last two axes."""
    return b.sub(b.range(0, x.shape[-1], 1), b.unsqueeze(b.range(0, x.shape[-2], 1), axes=[1]))


@reads("Trilu")
def trilu(b: Builder, x: Value, k: Value | None, *, upper: int = 1) -> Value:
    expect_rank_from(x, 2)
    offsets = diagonal_offsets(b, x)
    edge = 0 if k is None else scalar(b, k, INT64)
    return b.where(b.greater_equal(offsets, edge) if upper else b.less_equal(offsets, edge), x, 0)
