"""The `quantized::` layers with packed weights. Static ones take quantised tensors, and dynamic ones take floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops import indexing, matrices, reductions
from nnferry.formats.torch.reader.ops.convolution import convolution
from nnferry.formats.torch.reader.overloads import Ints
from nnferry.formats.torch.reader.packed import Packed, Window, with_scale
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import Quantized, qparams
from nnferry.ir import FLOAT16, UINT8, Builder, Value, require

_DYNAMIC_NOTE = "dynamically quantised layers keep their weights, but round their inputs as the target does"
_LARGEST_HALF = float(np.finfo(FLOAT16).max)


def dynamic_weight(b: Builder, packed: Packed) -> Value:
    weight = packed.weight
    if isinstance(weight, Value):
        return b.dequantize(b.cast(b.clip(weight, low=-_LARGEST_HALF, high=_LARGEST_HALF), dtype=FLOAT16))
    b.note(_DYNAMIC_NOTE)
    return b.dequantize(weight.integers, params=weight.params._replace(dynamic=True))


def _integer_weight(packed: Packed) -> Quantized:
    require(isinstance(packed.weight, Quantized), "its weights are not quantised")
    assert isinstance(packed.weight, Quantized)
    return packed.weight


@aten("quantized::linear_prepack", "quantized::linear_prepack_legacy", "quantized::embedding_bag_prepack")
def pack(b: Builder, weight: Quantized, bias: Value | None = None) -> Packed:
    return Packed(weight, bias)


@aten("quantized::linear_prepack_fp16", "quantized::linear_prepack_fp16_legacy", "fbgemm_pack_gemm_matrix_fp16")
def pack_halves(b: Builder, weight: Value, bias: Value | None = None) -> Packed:
    return Packed(weight, bias)


@aten("quantized::conv_prepack", *(f"quantized::conv{count}d_prepack" for count in (1, 2, 3)))
def pack_conv(
    b: Builder, weight: Quantized, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Packed:
    return Packed(weight, bias, Window(list(stride), list(padding), list(dilation), [0], groups, False))


@aten(*(f"quantized::conv_transpose{count}d_prepack" for count in (1, 2, 3)))
def pack_conv_transpose(
    b: Builder,
    weight: Quantized,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Packed:
    return Packed(weight, bias, Window(list(stride), list(padding), list(dilation), list(output_padding), groups, True))


@aten("quantized::linear_unpack", "quantized::conv2d_unpack", "quantized::conv3d_unpack")
def unpack(b: Builder, packed: Packed) -> tuple[Any, ...]:
    weight = packed.weight
    return weight if isinstance(weight, Quantized) else dynamic_weight(b, packed), packed.bias


def _linear(b: Builder, x: Quantized, packed: Packed) -> Value:
    return matrices.linear(b, x.real(b), _integer_weight(packed).real(b), packed.bias)


def _convolve(b: Builder, x: Value, packed: Packed, count: int) -> Value:
    weight, window = _integer_weight(packed), packed.window
    require(window is not None, "its packed weights are not a convolution's")
    assert window is not None
    integers, params = weight.integers, weight.params
    if count == 1 and integers.rank == 4:  # it was saved as a 2D one of height 1
        integers = b.squeeze(integers, axes=[2])
    require(integers.rank == count + 2, f"weights {integers.type} do not have {count} spatial axes")
    stride, padding, dilation, extra = (
        each[-count:] for each in (window.stride, window.padding, window.dilation, window.output_padding)
    )
    real = b.dequantize(integers, params=params)
    return convolution(b, x, real, packed.bias, stride, padding, dilation, window.transposed, extra, window.groups)


def _layers(suffix: str, finish: Callable[[Builder, Value], Value]) -> None:
    """The layers that have a form with a ReLU."""

    @aten(f"quantized::linear{suffix}")
    def linear(b: Builder, x: Quantized, packed: Packed, scale: float, zero_point: int) -> Quantized:
        return x.rounding(b, finish(b, _linear(b, x, packed)), scale, zero_point)

    @aten(f"quantized::linear{suffix}_dynamic", f"quantized::linear{suffix}_dynamic_fp16")
    def dynamic_linear(b: Builder, x: Value, packed: Packed, reduce_range: bool = False) -> Value:
        """`reduce_range` keeps x86's sums from overflowing, and PyTorch's engine for phones ignores it."""
        return finish(b, matrices.linear(b, x, dynamic_weight(b, packed), packed.bias))

    @aten(f"quantized::linear_with_input_q_dq_qweight_dq{suffix}_output_fp32")
    def linear_on_floats(b: Builder, x: Value, scale: float, zero_point: int, packed: Packed) -> Value:
        params = qparams(scale, zero_point, UINT8)
        return finish(b, _linear(b, Quantized(b.quantize(x, params=params, dtype=UINT8), params), packed))

    @aten(f"quantized::conv2d_add{suffix}")
    def conv_add(b: Builder, x: Quantized, y: Quantized, packed: Packed, scale: float, zero_point: int) -> Quantized:
        return x.rounding(b, finish(b, b.add(_convolve(b, x.real(b), packed, 2), y.real(b))), scale, zero_point)

    for count in (1, 2, 3):
        _static_conv(f"quantized::conv{count}d{suffix}", count, finish)


def _static_conv(name: str, count: int, finish: Callable[[Builder, Value], Value]) -> None:
    @aten(name)
    def conv(b: Builder, x: Quantized, packed: Packed, scale: float, zero_point: int) -> Quantized:
        return x.rounding(b, finish(b, _convolve(b, x.real(b), packed, count)), scale, zero_point)

    @aten(name)
    def old_conv(
        b: Builder,
        x: Quantized,
        packed: Packed,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        groups: int,
        scale: float,
        zero_point: int,
    ) -> Quantized:
        """Up to PyTorch 1.5 the call repeats the window. PyTorch reads only the packed one."""
        return conv(b, x, packed, scale, zero_point)


_layers("", lambda b, x: x)
_layers("_relu", lambda b, x: b.relu(x))
for _count in (1, 2, 3):
    _static_conv(f"quantized::conv_transpose{_count}d", _count, lambda b, x: x)


@aten("quantized::linear_leaky_relu")
def linear_leaky_relu(
    b: Builder, x: Quantized, packed: Packed, scale: float, zero_point: int, slope: float
) -> Quantized:
    return x.rounding(b, b.leaky_relu(_linear(b, x, packed), slope=slope), scale, zero_point)


@aten("quantized::linear_tanh")
def linear_tanh(b: Builder, x: Quantized, packed: Packed, scale: float, zero_point: int) -> Quantized:
    return x.rounding(b, b.tanh(_linear(b, x, packed)), scale, zero_point)


@aten("fbgemm_pack_quantized_matrix")
def pack_matrix(b: Builder, weight: Value, columns: int = 0, rows: int = 0) -> Value:
    return weight


@aten("fbgemm_linear_int8_weight", "fbgemm_linear_int8_weight_fp32_activation")
def first_dynamic_linear(
    b: Builder, x: Value, weight: Value, packed: Any, sums: Value, scale: float, zero_point: int, bias: Value
) -> Value:
    """`packed` and `sums` are worked out from the weight."""
    return matrices.linear(b, x, dynamic_weight(b, Packed(with_scale(weight, scale, zero_point))), bias)


@aten("fbgemm_linear_fp16_weight", "fbgemm_linear_fp16_weight_fp32_activation")
def first_half_linear(b: Builder, x: Value, packed: Packed, bias: Value | None) -> Value:
    return matrices.linear(b, x, dynamic_weight(b, packed), bias)


def _table(b: Builder, packed: Packed, pruned: bool) -> Value:
    if pruned:
        raise UnsupportedError("pruned tables are not supported")
    return _integer_weight(packed).real(b)


@aten("quantized::embedding_byte", memory="dense")
def embedding(b: Builder, packed: Packed, indices: Value, pruned_weights: bool = False) -> Value:
    return indexing.embedding(b, _table(b, packed, pruned_weights), indices)


@aten("quantized::embedding_bag_byte", memory="dense")
def embedding_bag(
    b: Builder,
    packed: Packed,
    indices: Value,
    offsets: Value | None = None,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    pruned_weights: bool = False,
    per_sample_weights: Value | None = None,
    compressed_indices_mapping: Value | None = None,
    include_last_offset: bool = False,
) -> Value:
    """PyTorch sums whatever the mode."""
    table = _table(b, packed, pruned_weights)
    if offsets is None:
        require(indices.rank == 2, "indices without offsets must have two axes")
        rows = indexing.embedding(b, table, indices)
        rows = rows if per_sample_weights is None else b.mul(rows, b.unsqueeze(per_sample_weights, axes=[2]))
        return b.squeeze(b.reduce_sum(rows, axes=[1]), axes=[1])
    bags: Value = reductions.embedding_bag(
        b, table, indices, offsets, per_sample_weights=per_sample_weights, include_last_offset=include_last_offset
    )[0]
    return bags
