"""The operators that ONNX Runtime's quantisers write, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx.reader.operands import expect_floats, expect_rank_from
from nnferry.formats.onnx.reader.ops.activations import flattening_softmax, softmax
from nnferry.formats.onnx.reader.ops.matrices import gemm, matmul
from nnferry.formats.onnx.reader.ops.microsoft.attention import self_attention
from nnferry.formats.onnx.reader.ops.microsoft.norms import embed_layer_norm, plus
from nnferry.formats.onnx.reader.ops.movement import join
from nnferry.formats.onnx.reader.ops.pooling import average_pool
from nnferry.formats.onnx.reader.ops.quantization import (
    dequantized,
    dequantized_bias,
    dynamic_quantize,
    quantize_linear,
)
from nnferry.formats.onnx.reader.table import MICROSOFT, Ints, NodeContext, reads
from nnferry.formats.onnx.reader.values import Tensor
from nnferry.ir import FLOAT32, UINT8, Array, Builder, Quantization, Value, Weights, constant, dims, require
from nnferry.ops.movement import move_axis
from nnferry.wire.bits import unpack_low_first


def _requantized(b: Builder, real: Value, scale: Value, zero: Value | None, like: Value) -> Tensor:
    return quantize_linear(b, real, scale, zero or b.value(0, like.dtype))


@reads("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    ctx: NodeContext,
) -> Tensor:
    combine = b.add if ctx.op_type == "QLinearAdd" else b.mul
    real = combine(dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
    return _requantized(b, real, scale, zero, x)


@reads("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None) -> Tensor:
    return _requantized(b, b.sigmoid(dequantized(b, x, x_scale, x_zero)), scale, zero, x)


@reads("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, *, alpha: float = 0.01
) -> Tensor:
    return _requantized(b, b.leaky_relu(dequantized(b, x, x_scale, x_zero), slope=alpha), scale, zero, x)


@reads("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    opset: int,
    axis: int | None = None,
) -> Tensor:
    read = softmax if opset >= 13 else flattening_softmax
    if axis is None:
        axis = -1 if opset >= 13 else 1
    ctx = NodeContext("Softmax", opset, (), ())
    real = read(b, dequantized(b, x, x_scale, x_zero), ctx=ctx, axis=axis)
    return _requantized(b, real, scale, zero, x)


def _channels_first(b: Builder, x: Value, channels_last: int, pool: Callable[[Value], Value]) -> Value:
    expect_rank_from(x, 3)
    return move_axis(b, pool(move_axis(b, x, -1, 1)), 1, -1) if channels_last else pool(x)


@reads("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    b: Builder, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Tensor:
    real = dequantized(b, x, x_scale, x_zero)
    real = _channels_first(b, real, channels_last, lambda x: b.reduce_mean(x, axes=range(2, x.rank)))
    return _requantized(b, real, scale, zero, x)


@reads("QLinearAveragePool", domain=MICROSOFT)
def window_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    def pool(real: Value) -> Value:
        return average_pool(
            b,
            real,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )

    return _requantized(b, _channels_first(b, dequantized(b, x, x_scale, x_zero), channels_last, pool), scale, zero, x)


@reads("QLinearConcat", domain=MICROSOFT)
def concat(b: Builder, scale: Value, zero: Value, *triples: Value, axis: int) -> Tensor:
    require(triples and len(triples) % 3 == 0, "each tensor must come with a scale and a zero point")
    parts = [dequantized(b, triples[i], triples[i + 1], triples[i + 2]) for i in range(0, len(triples), 3)]
    return quantize_linear(b, join(b, parts, axis), scale, zero)


@reads("QGemm", domain=MICROSOFT)
def qgemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    ctx: NodeContext,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    left = dequantized(b, x, x_scale, x_zero)
    right = dequantized(b, y, y_scale, y_zero, 0 if trans_b else 1)
    addend = dequantized_bias(b, bias, x_scale, y_scale)
    real = gemm(b, left, right, addend, ctx=ctx, alpha=alpha, beta=alpha, trans_a=trans_a, trans_b=trans_b)
    return real if scale is None else _requantized(b, real, scale, zero, x)


@reads("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_matmul_to_float(
    b: Builder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None,
    y_zero: Value | None,
    bias: Value | None,
) -> Value:
    product = matmul(b, dequantized(b, x, x_scale, x_zero, -1), dequantized(b, y, y_scale, y_zero, -1))
    return plus(b, b.cast(product, dtype=x_scale.dtype), bias)


@reads("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(b: Builder, x: Value, y: Value, y_scale: Value, y_zero: Value | None, bias: Value | None) -> Value:
    steps, scale, zero = dynamic_quantize(b, x)
    return integer_matmul_to_float(b, steps, y, scale, y_scale, zero, y_zero, bias)


@reads("QAttention", domain=MICROSOFT)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    operands = dequantized(b, x, x_scale, x_zero), dequantized(b, weights, weight_scale, weight_zero), bias, mask, past
    return self_attention(
        b,
        *operands,
        None,
        None,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@reads("QEmbedLayerNormalization", domain=MICROSOFT)
def embed(
    b: Builder, ids: Value, segment_ids: Value | None, *others: Value | None, ctx: NodeContext, epsilon: float = 1e-12
) -> list[Value]:
    """The other inputs are five stored tensors, the mask, five scales and five zero points."""
    require(len(others) == 16, f"it takes 18 inputs, not {2 + len(others)}")
    words, positions, segments, scale, shift = (
        stored and step and dequantized(b, stored, step, zero)
        for stored, step, zero in zip(others[:5], others[6:11], others[11:], strict=True)
    )
    if not (words and positions and scale and shift):
        raise InvalidModelError("one of its tables or scales is missing")
    tables = words, positions, segments
    return embed_layer_norm(b, ids, segment_ids, *tables, scale, shift, others[5], None, ctx=ctx, epsilon=epsilon)


@reads("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` only permits less precise arithmetic."""
    expect_floats(x, scales)
    if groups is not None or bits not in (2, 4, 8) or (zeros is not None and zeros.dtype != UINT8):
        raise UnsupportedError("only 2, 4 and 8 bits are supported, with packed zero points and no group indices")
    if not all(value.is_constant for value in filter(None, (packed, scales, zeros))):
        raise UnsupportedError("the weights, scales and zero points must be constant")
    require(min(k, n, block_size) > 0 and block_size % 8 == 0, f"blocks of {block_size} do not fit {n} by {k} weights")
    blocks = dims.ceil_div(k, block_size)
    assert isinstance(blocks, int)
    require(scales.size == n * blocks, f"{scales.size} scales do not fit {n} rows of {blocks} blocks")

    def rows(codes: Value, stored: int, kept: int) -> Callable[[], Array]:
        row_bytes = (stored * bits + 7) // 8
        require(
            codes.dtype == UINT8 and codes.size == n * row_bytes, f"{codes.type} is not {n} rows of {row_bytes} bytes"
        )
        return lambda: unpack_low_first(codes.array().ravel(), bits, n * row_bytes * 8 // bits).reshape(n, -1)[:, :kept]

    middle = np.full((n, blocks), 1 << (bits - 1), UINT8)
    steps = scales.array().astype(FLOAT32).reshape(n, blocks)
    params = Quantization(steps, middle if zeros is None else rows(zeros, blocks, blocks)(), 1, block_size, bits)
    weight = b.dequantize(constant(Weights((n, k), UINT8, rows(packed, blocks * block_size, k))), params=params)
    y = b.linear(b.cast(x, dtype=FLOAT32), weight, bias and b.cast(bias, dtype=FLOAT32))
    return b.cast(y, dtype=x.dtype)
