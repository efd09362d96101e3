"""BATCH_MATMUL, whose options have other names than in TFLite."""

from __future__ import annotations

from nnferry.formats.circle.reader.table import reads
from nnferry.formats.tflite.reader.ops.matrices import batch_matmul
from nnferry.ir import Builder, Value


@reads("BATCH_MATMUL", numbers="weights")
def matmul(b: Builder, x: Value, y: Value, *, adjoint_lhs: bool, adjoint_rhs: bool) -> Value:
    return batch_matmul(b, x, y, adj_x=adjoint_lhs, adj_y=adjoint_rhs)
