"""Matrix products."""

from __future__ import annotations

from nnferry.formats.onnx.reading.operators.operands import expect_rank, expect_rank_from, in_type
from nnferry.formats.onnx.reading.registry import reads
from nnferry.ir import Builder, Value
from nnferry.ops.matrices import numpy_matmul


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
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    broadcast: int = 0,
) -> Value:
    """The early `broadcast` only permits what later opsets always do."""
    expect_rank(x, 2, "A")
    expect_rank(y, 2, "B")
    product = b.matmul(x, y, transpose_x=bool(trans_a), transpose_y=bool(trans_b))
    product = product if alpha == 1 else b.mul(product, in_type(alpha, x))
    if addend is None or beta == 0:
        return product
    return b.add(product, addend if beta == 1 else b.mul(addend, in_type(beta, addend)))
