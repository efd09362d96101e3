"""The uint8 operators that MNNConvert makes of TensorFlow's and TFLite's quantised models.

Each has the scales of its own operands and result, so it is read as float arithmetic between those.
"""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import NCHW, NHWC
from nnferry.formats.mnn.reader.operands import Floats, Ints, first, static_size
from nnferry.formats.mnn.reader.ops.convolution import Window
from nnferry.formats.mnn.reader.ops.movement import reshape
from nnferry.formats.mnn.reader.table import NodeContext, channels_first, channels_last, reads
from nnferry.formats.mnn.reader.tensors import shaped
from nnferry.frontend.composites.rounding import round_half_away
from nnferry.ir import FLOAT32, INT32, UINT8, Array, Builder, DType, OpName, Quantization, Value, constant, require
from nnferry.ops.quantization import integer_range
from nnferry.ops.windows import SAME_UPPER
from nnferry.wire.flat_reader import Table, require_known


def _qparams(scale: float, zero: int, dtype: DType = UINT8) -> Quantization:
    low, high = integer_range(dtype)
    is_sound = 1e-30 < scale < math.inf and low <= zero <= high
    require(is_sound, f"{dtype} cannot have a scale of {scale} and a zero point of {zero}")
    return Quantization(np.array(scale, FLOAT32), np.array(zero, dtype))


_UNIT = _qparams(1, 0)
_PROBABILITIES = _qparams(1 / 256, 0)


def _stated(table: Table, dtype: DType = UINT8) -> Quantization:
    require_known(table)
    return _qparams(table.scale, table.zeroPoint, dtype)


def _real(b: Builder, x: Value, qparams: Quantization) -> Value:
    require(x.dtype == UINT8, f"it takes uint8, not {x.type}")
    return b.dequantize(x, params=qparams)


def _stored(b: Builder, x: Value, qparams: Quantization, activation: str = "kTfLiteActNone") -> Value:
    """As in TFLite, only the activations that clamp have an effect."""
    if activation == "kTfLiteActRelu":
        x = b.relu(x)
    elif activation == "kTfLiteActRelu6":
        x = b.clip(x, low=0.0, high=6.0)
    elif activation == "kTfLiteActRelu1":
        x = b.clip(x, low=-1.0, high=1.0)
    return b.quantize(x, params=qparams, dtype=UINT8)


@reads(
    "TfQuantizedConv2D",
    "QuantizedDepthwiseConv2D",
    table="TfQuantizedConv2D",
    # The runtime works these out from the scales and the shapes.
    ignores="biasflag multiplier shift outMax outMin biasQuantizedParam depthMultiplier modelFormat",
    on_images=True,
)
def convolution(
    b: Builder,
    x: Value,
    *,
    common: Table,
    weight: Array,
    bias: Array | None,
    activation_type: str,
    input_quantized_param: Table,
    filter_quantized_param: Table,
    output_quantized_param: Table,
    ctx: NodeContext,
) -> Value:
    """The weights are [height, width, inputs, outputs]."""
    require(x.rank == 4, f"{x.type} is not an image")
    window = Window(common, is_depthwise=False, channels=x.shape[1])
    if ctx.node.kind == "QuantizedDepthwiseConv2D":
        window.groups = max(static_size(x.shape[1], "number of channels"), 1)
    else:
        weight = np.maximum(weight, 1)  # the runtime keeps them within ±127 of the middle
    outputs, depth, *kernel = window.weight_shape(weight.size)
    integers = shaped(weight, [*kernel, depth, outputs], "its weights").array().transpose(3, 2, 0, 1)
    data, filters = _stated(input_quantized_param), _stated(filter_quantized_param)
    weights = b.dequantize(constant(integers, quant=filters), params=filters)
    offsets = None
    if bias is not None and bias.size:
        sums = Quantization(np.asarray(data.scale * filters.scale), np.array(0, INT32))
        offsets = b.dequantize(constant(shaped(bias, [outputs], "its bias").array(), quant=sums), params=sums)
    result = window.convolve(b, _real(b, x, data), weights, offsets)
    return _stored(b, result, _stated(output_quantized_param), activation_type)


@reads("QuantizedAdd")
def add(
    b: Builder,
    x: Value,
    y: Value,
    *,
    activation_type: str,
    input1_quantized_param: Table,
    input2_quantized_param: Table,
    output_quantized_param: Table,
    ctx: NodeContext,
) -> Value:
    if (ctx.layout(0) == NHWC) != (ctx.layout(1) == NHWC):  # MNNConvert packs only the first
        b.note("a QuantizedAdd's operands differ in layout, so MNN mixes up their elements; the result adds them right")
        y = channels_last(b, y) if ctx.layout(0) == NHWC else channels_first(b, y)
    total = b.add(_real(b, x, _stated(input1_quantized_param)), _real(b, y, _stated(input2_quantized_param)))
    return _stored(b, total, _stated(output_quantized_param), activation_type)


@reads(
    "QuantizedAvgPool",
    "QuantizedMaxPool",
    table="QuantizedAvgPool QuantizedMaxPool",
    ignores="modelFormat padX padY",  # the type of padding gives its amounts
    on_images=True,
)
def pool(
    b: Builder,
    x: Value,
    *,
    kernel_x: int,
    kernel_y: int,
    stride_x: int,
    stride_y: int,
    pad_type: str,
    output_activation_min: int,
    output_activation_max: int,
    ctx: NodeContext,
) -> Value:
    """It states no scale, and any gives the same integers. Only an average is clamped."""
    if pad_type == "CAFFE":
        raise UnsupportedError("explicit padding")
    qparams = x.type.quant or _UNIT
    op: OpName = "average_pool" if ctx.node.kind == "QuantizedAvgPool" else "max_pool"
    window = {"kernel": (kernel_y, kernel_x), "strides": (stride_y, stride_x), "dilations": (1, 1)}
    (result,) = b.apply(op, _real(b, x, qparams), **window, pads=SAME_UPPER if pad_type == "SAME" else (0, 0, 0, 0))
    if op == "average_pool" and (output_activation_min > 0 or output_activation_max < 255):
        levels = np.array([output_activation_min, output_activation_max])
        low, high = ((levels - qparams.zero_point) * qparams.scale).tolist()
        result = b.clip(result, low=low, high=high)
    return _stored(b, result, qparams)


@reads("QuantizedSoftmax")
def softmax(b: Builder, x: Value, *, beta: float, input_scale: float) -> Value:
    """It states no zero point, and any gives the same result."""
    real = _real(b, x, _qparams(input_scale, int((x.type.quant or _UNIT).zero_point)))
    return _stored(b, b.softmax(real if beta == 1 else b.mul(real, beta), axis=-1), _PROBABILITIES)


@reads("QuantizedLogistic", ignores="outputQuantizedParam")
def logistic(b: Builder, x: Value, *, input_quantized_param: Table) -> Value:
    return _stored(b, b.sigmoid(_real(b, x, _stated(input_quantized_param))), _PROBABILITIES)


@reads("QuantizedConcat")
def concat(
    b: Builder,
    *parts: Value,
    activation_type: str,
    axis: int,
    input_scale: Floats,
    input_zero_point: Ints,
    output_quantized_param: Table,
) -> Value:
    require(0 < len(parts) == len(input_scale) == len(input_zero_point), "it needs a scale for each of its inputs")
    scaled = zip(parts, map(_qparams, input_scale, input_zero_point), strict=True)
    joined = b.concat(*(_real(b, part, qparams) for part, qparams in scaled), axis=axis)
    return _stored(b, joined, _stated(output_quantized_param), activation_type)


@reads("QuantizedReshape", table="QuantizedReshape Reshape", ignores="modelFormat")
def quantized_reshape(
    b: Builder, x: Value, shape: Value | None, *, dims: Ints = (), dim_type: str = NHWC, ctx: NodeContext
) -> Value:
    """Stored sizes are in the operand's own order."""
    return reshape(b, x, shape, dims=dims, dim_type=NCHW if shape is None else dim_type, ctx=ctx)


@reads("Dequantize")
def dequantize(
    b: Builder,
    x: Value,
    low: Value | None,
    high: Value | None,
    *,
    input_quantized_param: Table | None,
    mode: str,
    model_format: str,
) -> Value:
    """TFLite's form states a scale and a zero point, and TensorFlow's takes the ends of the range."""
    require(x.dtype.kind in "iu", f"it takes integers, not {x.type}")
    if model_format == "TFLITE":
        require(input_quantized_param, "it has no scale")
        assert input_quantized_param is not None
        return b.dequantize(x, params=_stated(input_quantized_param, x.dtype))
    require(low and high and low.is_float and high.is_float, "it needs the ends of its range, as floats")
    assert low is not None and high is not None
    low, high, levels = first(b, low), first(b, high), b.cast(x, dtype=FLOAT32)
    bottom, top = map(float, integer_range(x.dtype))
    if mode == "SCALED":
        return b.mul(levels, b.maximum(b.div(low, bottom), b.div(high, top)) if bottom else b.div(high, top))
    step = b.div(b.sub(high, low), top - bottom)
    if mode == "MIN_FIRST":  # the range starts on a whole number of steps
        low = b.where(b.equal(step, 0), low, b.mul(round_half_away(b, b.div(low, step)), step))
    return b.add(b.mul(b.sub(levels, bottom), step), low)
