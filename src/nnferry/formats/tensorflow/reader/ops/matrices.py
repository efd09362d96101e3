"""Matrix products and diagonals."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Strings
from nnferry.formats.tensorflow.reader.ops.activations import after_fusion
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.diagonals import diagonal_numbers, set_diagonal
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.composites.tensorflow.reductions import reduce_segments
from nnferry.frontend.operands import integers, size_of
from nnferry.ir import INT32, Builder, DType, Value, dims, require
from nnferry.ops.movement import reshape_to


@reads("MatMul", "SparseMatMul", ignores="grad_a grad_b a_is_sparse b_is_sparse")
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    require(x.rank == y.rank == 2, f"cannot multiply {x.type} by {y.type}: both must be matrices")
    return b.matmul(x, y, transpose_x=transpose_a, transpose_y=transpose_b)


@reads("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignores="grad_x grad_y")
def batch_matmul(
    b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Value:
    x, y = (value if Tout is None else b.cast(value, dtype=Tout) for value in (x, y))
    return b.matmul(x, y, transpose_x=adj_x, transpose_y=adj_y)


@reads("Einsum", "XlaEinsum")
def einstein_sum(b: Builder, first: Value, *others: Value, equation: str) -> Value:
    from nnferry.frontend.composites.einsum import einsum  # rare, in a family that most models load

    return einsum(b, equation, [first, *others])


@reads("Cross")
def cross(b: Builder, x: Value, y: Value) -> Value:
    rotations = ([1, 2, 0], [2, 0, 1])
    x1, x2 = (b.gather(x, order, axis=-1) for order in rotations)
    y1, y2 = (b.gather(y, order, axis=-1) for order in rotations)
    return b.sub(b.mul(x1, y2), b.mul(x2, y1))


@reads("_FusedMatMul", ignores="num_args epsilon")
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *extras: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Strings = (),
    leakyrelu_alpha: float = 0.2,
) -> Value:
    product = matmul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)
    return after_fusion(b, product, fused_ops, extras, leakyrelu_alpha, "NHWC")


@reads("SparseTensorDenseMatMul")
def sparse_product(
    b: Builder,
    indices: Value,
    values: Value,
    shape: Value,
    y: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    require(indices.rank == y.rank == 2 and values.rank == 1, f"cannot multiply {values.type} by {y.type}")
    row_axis = 1 if adjoint_a else 0
    rows = b.gather(indices, row_axis, axis=1)
    columns = b.gather(indices, 1 - row_axis, axis=1)
    if adjoint_b:
        y = b.transpose(y, perm=(1, 0))
    terms = b.mul(b.gather(y, columns, axis=0), b.unsqueeze(values, axes=[1]))
    return reduce_segments(b, terms, rows, b.gather(shape, row_axis, axis=0), "add")


@reads("MatrixBandPart", ignores="Tindex")
def matrix_band_part(b: Builder, x: Value, lower: Value, upper: Value) -> Value:
    require(x.rank >= 2, f"{x.type} holds no matrices")
    above = diagonal_numbers(b, *x.shape[-2:])
    lower, upper = (b.cast(limit, dtype=INT32) for limit in (lower, upper))
    within = [b.logical_or(b.less(n, 0), b.less_equal(d, n)) for d, n in ((b.neg(above), lower), (above, upper))]
    return b.where(b.logical_and(*within), x, 0)


def _check_main_diagonal(k: Value | None) -> None:
    if k is not None and set(integers(k, "a diagonal's number")) != {0}:
        raise UnsupportedError("a diagonal other than the main one")


@reads("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", ignores="align")
def matrix_set_diag(b: Builder, x: Value, diagonal: Value, k: Value | None = None) -> Value:
    _check_main_diagonal(k)
    return set_diagonal(b, x, diagonal)


@reads("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", ignores="align")
def matrix_diag(
    b: Builder,
    diagonal: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    fill: Value | None = None,
) -> Value:
    require(diagonal.rank > 0, "a diagonal cannot be a scalar")
    given = [-1 if size is None else size_of(b, size) for size in (rows, columns)]
    shape = [*diagonal.shape[:-1], *(diagonal.shape[-1] if size == -1 else size for size in given)]
    return matrix_set_diag(b, b.broadcast_to(fill or b.value(0, diagonal.dtype), shape), diagonal, k)


@reads("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", ignores="align")
def matrix_diag_part(b: Builder, x: Value, k: Value | None = None, fill: Value | None = None) -> Value:
    _check_main_diagonal(k)
    require(x.rank >= 2, f"{x.type} holds no matrices")
    rows, columns = x.shape[-2:]
    places = b.mul(positions(b, dims.minimum(rows, columns)), columns + 1)
    return b.gather(reshape_to(b, x, [*x.shape[:-2], rows * columns]), places, axis=-1)


@reads("Diag")
def diag(b: Builder, x: Value) -> Value:
    return reshape_to(b, matrix_diag(b, b.flatten(x)), x.shape * 2)


@reads("DiagPart")
def diag_part(b: Builder, x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    return reshape_to(b, matrix_diag_part(b, reshape_to(b, x, [dims.product(half)] * 2)), half)
