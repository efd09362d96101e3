"""Matrix products and bands. The one signal operator, Stft, is here too."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import first
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.tensors import Filter, shaped
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.frontend.composites.signal import stft
from nnferry.ir import Array, Builder, Value, dims, require
from nnferry.ops.matrices import numpy_matmul
from nnferry.ops.movement import reshape_to
from nnferry.wire.flat_reader import Table


@reads("MatMul")
def matmul(b: Builder, x: Value, y: Value, bias: Value | None, *, transpose_a: bool, transpose_b: bool) -> Value:
    if min(x.rank, y.rank) >= 2:
        product = b.matmul(x, y, transpose_x=transpose_a, transpose_y=transpose_b)
    else:
        product = numpy_matmul(b, _transposed(b, x) if transpose_a else x, _transposed(b, y) if transpose_b else y)
    return product if bias is None else b.add(product, b.flatten(bias))


def _transposed(b: Builder, x: Value) -> Value:
    return x if x.rank < 2 else b.transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@reads("BatchMatMul", table="BatchMatMulParam")
def batch_matmul(b: Builder, x: Value, y: Value, bias: Value | None, *, adj_x: bool, adj_y: bool) -> Value:
    return matmul(b, x, y, bias, transpose_a=adj_x, transpose_b=adj_y)


@reads("InnerProduct", ignores="biasTerm weightSize")
def inner_product(
    b: Builder,
    x: Value,
    *,
    output_count: int,
    weight: Array | None,
    bias: Array | None,
    axis: int,
    quan_parameter: Table | None,
    ctx: NodeContext,
) -> Value:
    if axis > 1 or axis < 0:
        raise UnsupportedError(f"the axis {axis}")
    require(x.rank > 1 and output_count > 0, f"it cannot make {output_count} features of {x.type}")
    stored = Filter(ctx.model, weight, bias, quan_parameter, ())
    matrix = stored.value(b, (output_count, stored.size // output_count))
    offsets = shaped(bias, [output_count], "its bias") if bias is not None and bias.size else None
    result = b.linear(reshape_to(b, x, [x.shape[0], dims.product(x.shape[1:])]), matrix, offsets)
    return b.unsqueeze(result, axes=range(2, x.rank))


@reads("Stft", table="StftParam", ignores="n_fft hop_length")
def short_time_fourier(b: Builder, x: Value, step: Value, window: Value, *, abs: bool) -> Value:
    """`abs` selects the one-sided result."""
    return stft(b, x, first(b, step), window=window, onesided=abs)


@reads("MatrixBandPart")
def band_part(b: Builder, x: Value, below: Value, above: Value) -> Value:
    require(x.rank >= 2, f"{x.type} is not a matrix")
    offsets = diagonal_numbers(b, *x.shape[-2:])
    within = [
        b.logical_or(b.less(first(b, limit), 0), b.less_equal(distance, first(b, limit)))
        for limit, distance in ((below, b.neg(offsets)), (above, offsets))
    ]
    return b.where(b.logical_and(*within), x, 0)
