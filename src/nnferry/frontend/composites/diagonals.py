"""The diagonals of the matrices in a tensor's last two axes."""

from __future__ import annotations

from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.ir import Builder, Dim, Value, dims, require


def diagonal_numbers(b: Builder, rows: Dim | Value, columns: Dim | Value) -> Value:
    """Column minus row, for each element of a matrix, as int32."""
    return b.sub(positions(b, columns), b.unsqueeze(positions(b, rows), axes=[1]))


def set_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    require(x.rank >= 2 and diagonal.rank == x.rank - 1, f"the diagonal {diagonal.type} does not fit {x.type}")
    rows, columns = x.shape[-2:]
    on_diagonal = b.equal(diagonal_numbers(b, rows, columns), 0)
    is_tall = dims.surely_le(columns, rows)
    if not is_tall and not dims.surely_le(rows, columns):
        diagonal = b.gather(diagonal, b.minimum(positions(b, rows), diagonal.shape[-1] - 1), axis=-1)
    return b.where(on_diagonal, b.unsqueeze(diagonal, axes=[-2 if is_tall else -1]), x)
