"""Put the written operators' weights and bytes in the forms that TensorFlow Lite Micro reads."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.writer.emitter import Emitter, Operator, Subgraph, ints
from nnferry.formats.tflite.writer.micro.kernels import NAME
from nnferry.ir import FLOAT16, FLOAT32, INT8, INT32, UINT8, Quantization, TensorType, Value, constant
from nnferry.support.refusals import Refusals

_TYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
_SHIFT = 128  # between the two 8-bit types


def fit_operator(out: Emitter, operator: Operator) -> bool:
    x, result = operator.input(0), operator.outputs[0]
    params = x.type.quant
    if operator.code == "DEQUANTIZE" and x.dtype == FLOAT16 and x.is_constant:
        out.alias(result, out.cast(x, FLOAT32))
    elif operator.code == "DEQUANTIZE" and params is not None and params.axis is not None:
        steps = out.step("DEQUANTIZE", [Value(x.type._replace(quant=_unit(x)), x.name, x.weights)], result.type)
        scales = params.scale.astype(FLOAT32).reshape(-1, *[1] * (x.rank - params.axis - 1))
        out.op("MUL", [steps, constant(scales)], [result])
    elif operator.code == "QUANTIZE" and x.is_float and result.dtype == UINT8:
        out.op("QUANTIZE", [out.step("QUANTIZE", [x], _signed(result))], [result])
    elif operator.code == "CAST" and x.dtype == result.dtype:
        out.op("RESHAPE", [x, ints(x.shape)], [result])
    elif operator.code == "CAST" and x.dtype == UINT8 and not x.is_constant:
        shifted = out.cast(out.step("QUANTIZE", [x], _signed(x)), INT32)
        is_last = result.dtype == INT32
        numbers = out.op(
            "ADD", [shifted, ints(_SHIFT)], [result if is_last else Value(shifted.type._replace(quant=None))]
        )
        if not is_last:
            out.op("CAST", [numbers], [result])
    elif operator.code == "CAST" and result.dtype == UINT8:
        shifted = out.step("SUB", [out.cast(x, INT32), ints(_SHIFT)], TensorType(INT32, x.shape))
        out.op("QUANTIZE", [out.step("CAST", [shifted], _signed(result))], [result])
    else:
        return False
    return True


def _unit(x: Value) -> Quantization:
    return Quantization(np.ones((), FLOAT32), np.zeros((), x.dtype))


def _signed(x: Value) -> TensorType:
    """The int8 twin of a uint8 tensor. Only QUANTIZE leads between them, so plain bytes are given a scale of 1."""
    params = x.type.quant or _unit(x)
    x.type = x.type._replace(quant=params)
    return TensorType(INT8, x.shape, params._replace(zero_point=np.array(int(params.zero_point) - _SHIFT, INT8)))


def refuse_wide_types(main: Subgraph) -> None:
    refusals = Refusals()
    for operator in main.all_operators():
        for name in {value.dtype.name for value in operator.tensors}.difference(_TYPES):
            refusals.add(name, operator.source)
    refusals.raise_if_any(
        f"{NAME} has no kernels for", "give the model float32 and int32 tensors, or cut it with --output"
    )
