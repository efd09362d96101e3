"""The explicit int8 operators of older quantised models.

Their tensors carry no scales: each operator has its own factors. So an int8 tensor is read as quantised with a scale
of 1, and the factors go into the weights and the conversions.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.calibration import QParams
from nnferry.formats.mnn.reader.operands import Ints, as_image, per_channel, with_own_rank
from nnferry.formats.mnn.reader.ops.convolution import Window
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.tensors import Filter, dequantized, shaped
from nnferry.ir import FLOAT32, INT8, INT32, UINT8, Array, Builder, Value, Weights, require
from nnferry.wire.flat_reader import Table

_UNIT = QParams(1.0)
_UNUSED = "weight bias scale method nbits outputZeroPoint winogradAttr"


def _real(b: Builder, x: Value, zero: float = 0) -> Value:
    require(x.dtype == INT8, f"it takes int8, not {x.type}")
    real = b.dequantize(x, params=_UNIT.params)
    return b.sub(real, zero) if zero else real


def on_integers(b: Builder, x: Value, compute: Callable[[Value], Value]) -> Value:
    return _UNIT.quantize(b, compute(_real(b, x)))


def _scaled(b: Builder, x: Value, factors: Array | None) -> Value:
    require(factors is not None and factors.size and x.is_float, f"it has no scales for {x.type}")
    assert factors is not None
    is_uniform = (factors == factors[0]).all()
    return b.mul(x, float(factors[0]) if is_uniform else per_channel(b, factors, x, "scales"))


@reads("FloatToInt8", table="QuantizedFloatParam", ignores=_UNUSED, on_images=True)
def to_int8(
    b: Builder,
    x: Value,
    *,
    tensor_scale: Array,
    zero_point: int,
    clamp_min: int,
    clamp_max: int,
    floatzeros: Array | None,
) -> Value:
    zero = float(floatzeros[0]) if floatzeros is not None and floatzeros.size else zero_point
    scaled = _scaled(b, x, tensor_scale)
    return QParams(1.0, 0, clamp_min, clamp_max).quantize(b, b.add(scaled, zero) if zero else scaled)


@reads("Int8ToFloat", table="QuantizedFloatParam", ignores=f"{_UNUSED} clampMin clampMax", on_images=True)
def to_float(b: Builder, x: Value, *, tensor_scale: Array, zero_point: int, floatzeros: Array | None) -> Value:
    if x.dtype == UINT8:  # MNNConvert has already lowered the zero point by as much
        x = b.cast(b.sub(b.cast(x, dtype=INT32), 128), dtype=INT8)
    if floatzeros is None or floatzeros.size == 1:
        return _scaled(b, _real(b, x, zero_point if floatzeros is None else floatzeros.item()), tensor_scale)
    return _scaled(b, b.sub(_real(b, x), per_channel(b, floatzeros, x, "zero points")), tensor_scale)


@reads("EltwiseInt8", ignores="type", on_images=True)  # the runtime always adds, and the quantiser left the type unset
def add_int8(b: Builder, x: Value, y: Value, *, input_quan0: Table, input_quan1: Table, output_quan: Table) -> Value:
    total = b.add(_scaled(b, _real(b, x), input_quan0.tensorScale), _scaled(b, _real(b, y), input_quan1.tensorScale))
    return QParams(1.0, 0, -127).quantize(b, _scaled(b, total, output_quan.tensorScale))


@reads("ConvInt8", "DepthwiseConvInt8", table="Convolution2D", ignores="sparseParameter", on_images=True)
def convolution_int8(
    b: Builder,
    x: Value,
    *,
    common: Table,
    bias: Array | None,
    quan_parameter: Table | None,
    symmetric_quan: Table,
    external: Ints,
    ctx: NodeContext,
) -> Value:
    image = as_image(b, x)
    quan = symmetric_quan
    window = Window(common, is_depthwise=ctx.node.kind != "ConvInt8", channels=image.shape[1])
    if quan.weight is not None and quan.bias is not None and quan.scale is not None:
        if quan_parameter is not None and quan_parameter.scaleIn != quan_parameter.scaleOut:
            raise UnsupportedError("an integer bias beside scales for its input and output")
        weights, offsets = _with_integer_bias(b, window, quan)
    else:
        require(quan_parameter and quan_parameter.scaleOut > 0, "it has no scales")
        assert quan_parameter is not None
        stored = Filter(ctx.model, None, bias, quan_parameter, external)
        weights = stored.value(b, window.weight_shape(stored.size), quan_parameter.scaleIn / quan_parameter.scaleOut)
        real_bias = shaped(stored.bias, [window.outputs], "its bias")
        offsets = b.add(b.div(real_bias, quan_parameter.scaleOut), quan.outputZeroPoint)
    if quan.outputDataType != "DT_INT8":
        raise UnsupportedError(f"results of type {quan.outputDataType}")
    result = window.convolve(b, _real(b, image, quan.zeroPoint), weights, offsets)
    low = quan.outputZeroPoint if common.relu or common.relu6 else quan.clampMin
    if low == 0 and quan.clampMax == 127:
        result = b.relu(result)
        low = -128
    return with_own_rank(b, QParams(1.0, 0, low, quan.clampMax).quantize(b, result), x.rank)


def _with_integer_bias(b: Builder, window: Window, quan: Table) -> tuple[Value, Value]:
    """A result is (the sum of products + bias) * scale. The stored bias allows for both zero points."""
    shape = window.weight_shape(quan.weight.size)
    integers = shaped(quan.weight, shape, "its weights").array()
    scale, bias = (
        shaped(part[: shape[0]], shape[:1], "its scales and bias").array() for part in (quan.scale, quan.bias)
    )
    if quan.zeroPoint:
        bias = bias + quan.zeroPoint * integers.reshape(shape[0], -1).sum(1, np.int64)
    zeros = np.zeros_like(scale)
    weights = dequantized(b, Weights.of(integers.reshape(-1)), shape, scale, zeros, zeros)
    return weights, b.mul(bias.astype(FLOAT32), scale)
