"""QUANTIZE and DEQUANTIZE, and the nodes that LiteRT runs correctly on 8-bit integers."""

from __future__ import annotations

import numpy as np

from nnferry.backend.int8.fake_quantize import per_tensor_qparams
from nnferry.backend.int8.regions import is_quantized, qparams_of
from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import FLOAT16, FLOAT32, INT8, UINT8, Array, Node, Quantization, TensorType, Value
from nnferry.ir.graph import RETURN
from nnferry.ops import WEIGHTED
from nnferry.ops.quantization import integer_bias, is_centered, is_stored, stored_form
from nnferry.wire.mapped import release_pages

KERNELS: Kernels[Emitter] = Kernels()


_BLOCK_MULTIPLE = 32
_FUNCTIONS = ("reduce_mean", "hard_swish", "leaky_relu", "gelu")
_SHARING_QPARAMS = ("average_pool", "resize")
# These kernels fix their result's scale, and its zero point's distance from the lowest integer.
_FIXED_QPARAMS = {"sigmoid": (1 / 256, 0), "softmax": (1 / 256, 0), "tanh": (1 / 128, 128)}


def is_native_constant(node: Node) -> bool:
    """Whether DEQUANTIZE reads these weights. XNNPACK ignores zero points that differ by channel."""
    (data,) = node.operands
    params = node.attrs["params"]
    if params is None or params.block_size or data.dtype.itemsize > 1:
        return params is None
    return params.axis is None or is_centered(data, params)


def has_native_blocks(node: Node) -> bool:
    """Whether only FULLY_CONNECTED reads these weights, and can take their blocks."""
    (data,) = node.operands
    params = node.attrs["params"]
    if not params.block_size or (params.axis, params.bits) != (1, 4) or not is_centered(data, params):
        return False
    with np.errstate(over="ignore"):
        are_halves = ((params.scale.astype(FLOAT16) == params.scale) & (params.scale >= np.finfo(FLOAT16).tiny)).all()
    is_whole = params.block_size % _BLOCK_MULTIPLE == 0 and data.shape[1] % params.block_size == 0
    release_pages()
    return bool(are_halves and is_whole and all((user.op, at) == ("linear", 1) for user, at in node.output.uses))


def _is_described_input(node: Node) -> bool:
    (x,) = node.operands
    params = node.attrs["params"]
    is_input = x.producer is None and x.graph is not None and x.graph.owner is None
    return is_input and x.type.quant == params and per_tensor_qparams(params, x.dtype, INT8) is not None


@KERNELS.emits("dequantize", when=lambda node: is_stored(node.output) or _is_described_input(node))
def dequantize(out: Emitter, node: Node) -> None:
    (x,) = node.operands
    if x.is_constant:
        x = Value(x.type._replace(quant=node.attrs["params"]), x.name, x.weights)
    out.op("DEQUANTIZE", [x], node.outputs)


def _is_output(node: Node) -> bool:
    is_last = all(user.op == RETURN for user in node.output.users) and node.graph and node.graph.owner is None
    qparams = per_tensor_qparams(node.attrs["params"], node.output.dtype, INT8)
    return bool(is_last and node.input(0).dtype == FLOAT32 and qparams)


@KERNELS.emits("quantize", when=_is_output)
def quantize(out: Emitter, node: Node) -> None:
    x = node.input(0)
    if edge := x.made_by("requantize"):
        x = edge.input(0)
    elif rounding := x.made_by("fake_quantize"):
        qparams = rounding.attrs["qparams"]
        own = per_tensor_qparams(node.attrs["params"], node.output.dtype, INT8)
        if per_tensor_qparams(qparams, qparams.zero_point.dtype, INT8) == own:  # QUANTIZE rounds alike by itself
            x = rounding.input(0)
    out.op("QUANTIZE", [x], node.outputs)


@KERNELS.emits("fake_quantize")
def fake_quantize(out: Emitter, node: Node) -> None:
    x = node.input(0)
    out.op("DEQUANTIZE", [out.step("QUANTIZE", [x], TensorType(FLOAT32, x.shape, node.attrs["qparams"]))], node.outputs)


@KERNELS.emits("requantize")
def requantize(out: Emitter, node: Node) -> None:
    x = node.input(0)
    qparams = node.attrs["qparams"]
    if (source := x.made_by("dequantize")) and _is_described_input(source):
        x = source.input(0)
    if qparams is not None and x.type.quant == qparams and x.dtype == qparams.zero_point.dtype:
        out.alias(node.output, x)
    else:
        out.op("DEQUANTIZE" if qparams is None else "QUANTIZE", [x], node.outputs)


def moves(node: Node) -> bool:
    return node.op != "pad" or node.attrs["mode"] == "constant"


def computes(node: Node) -> bool:
    """The limits on ratios of scales are those beyond which XNNPACK or the plain kernels fail."""
    x = node.input(0)
    qparams = qparams_of(node.output)
    if node.op in WEIGHTED:
        return _multiplies(node, qparams)
    if node.op in ("add", "sub", "mul"):
        scales = [_operand_scale(value) for value in node.operands]
        if node.op == "mul":
            return _within(scales[0] * scales[1] / qparams.scale, -16, 8)
        return _within(np.array(scales) / qparams.scale, -10, 8)
    if not is_quantized(x):
        return False
    if node.op == "matmul":
        y = node.input(1)
        is_signed = qparams.zero_point.dtype == INT8
        if not is_signed or not is_quantized(y):
            return False
        return _within(qparams_of(x).scale * qparams_of(y).scale / qparams.scale, -32, 8)
    if node.op in _FIXED_QPARAMS:
        scale, zero = _FIXED_QPARAMS[node.op]
        return bool(qparams.scale == scale and int(qparams.zero_point) - np.iinfo(qparams.zero_point.dtype).min == zero)
    if node.op in _SHARING_QPARAMS:
        return bool(x.type.quant == qparams)
    is_relu6 = node.op == "clip" and node.attrs == {"low": 0, "high": 6}
    is_plain = node.op != "leaky_relu" or 0 < node.attrs["slope"] < 1
    return (node.op in _FUNCTIONS or is_relu6) and is_plain and _within(qparams_of(x).scale / qparams.scale, -7, 7)


def _within(ratios: Array | float, low: int, high: int) -> bool:
    return bool(np.all((2.0**low <= np.asarray(ratios)) & (np.asarray(ratios) < 2.0**high)))


def scalar_qparams(number: float) -> Quantization:
    """Qparams that hold the number exactly, 127 steps from zero."""
    return Quantization(np.array(abs(number) / 127 or 1, FLOAT32), np.zeros((), INT8))


def _operand_scale(value: Value) -> float:
    """NaN if the operand cannot be had as 8-bit integers with one scale."""
    data, params = stored_form(value) or (None, None)
    qparams = per_tensor_qparams(params, data.dtype, INT8) if data else value.type.quant
    if (number := value.scalar()) is not None and np.isfinite(number):
        qparams = scalar_qparams(number)
    return np.nan if qparams is None else float(qparams.scale)


def _multiplies(node: Node, qparams: Quantization) -> bool:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    data, params = stored_form(weight) or (None, None)
    if data is None or params is None or not is_quantized(x) or not (bias is None or bias.is_constant):
        return False
    if params.block_size or (params.bits or 8) != 8 or data.dtype.itemsize > 1:
        return False
    if qparams.zero_point.dtype == UINT8:
        fits = params.axis is None
    else:
        output_axis = 1 if node.op == "conv_transpose" else 0
        fits = is_centered(data, params) and params.axis in (None, output_axis)
    scale = qparams_of(x).scale * params.scale
    has_room = bias is None or integer_bias(bias.array(), scale) is not None
    return fits and has_room and _within(scale / qparams.scale, -100, 8)
