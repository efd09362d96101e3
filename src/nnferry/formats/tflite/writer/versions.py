"""The version of each operator: the first whose kernel takes its types, ranks and options.

An older runtime then refuses the file by name, where it would otherwise compute something else. The numbers
are those that TensorFlow's converter gives, except for weights in blocks.
"""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.writer.emitter import Operator
from nnferry.ir import INT8, dims

_SMALL = {"int8": 2, "int16": 3}

_BY_TYPE: dict[str, dict[str, int]] = {
    "ABS": {"int32": 5},
    "ADD": {"int64": 4},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "CONCATENATION": _SMALL | {"uint32": 4, "float16": 6},
    "DYNAMIC_UPDATE_SLICE": {"float16": 3, "int16": 4},
    "FILL": {"bool": 2, "int8": 3, "int16": 3},
    "FLOOR_DIV": {"float32": 2},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "GELU": {"uint8": 2},
    "MUL": {"int64": 5},
    "PAD": _SMALL | {"bool": 5},
    "PADV2": _SMALL | {"bool": 5},
    "RANGE": {"int64": 2},
    "RELU": {"uint8": 2},
    "SELECT_V2": {"uint32": 2},
    "SIGN": {"int32": 2},
    "SLICE": {"int8": 2, "int16": 4, "uint32": 6, "float16": 8},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "STRIDED_SLICE": {"int8": 2, "bool": 3, "uint32": 7},
    "SUB": {"int64": 4},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5, "float16": 9},
}
_ON_INT8 = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4} | dict.fromkeys(
    (
        "ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "DEPTH_TO_SPACE", "GELU", "LOGISTIC", "MAX_POOL_2D", "MAXIMUM",
        "MEAN", "MINIMUM", "MUL", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6", "RESIZE_BILINEAR", "SOFTMAX",
        "SPACE_TO_DEPTH", "SUB", "TANH", "TRANSPOSE_CONV",
    ),
    2,
)  # fmt: skip
_CAST_TYPES = {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5}

_ABOVE_RANK_4 = {
    "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "SUB": 3,
    "TRANSPOSE": 4,
}  # fmt: skip


def _is_dilated(operator: Operator) -> bool:
    return bool(operator.options["dilation_h_factor"] != 1 or operator.options["dilation_w_factor"] != 1)


def _transposed_convolution(operator: Operator) -> int:
    if operator.options["fused_activation_function"] != "NONE":
        return 4
    has_bias = len(operator.inputs) == 4
    return 3 if has_bias else 1


def _dequantize(operator: Operator) -> int:
    stored = operator.input(0).type
    if stored.quant is None:
        return 3  # float16
    if (stored.quant.bits or 8) <= 4:
        return 6
    if stored.quant.axis is not None:
        return 5
    return 2 if stored.dtype == INT8 else 1


def _fully_connected(operator: Operator) -> int:
    params = operator.input(1).type.quant
    if params and params.block_size:
        return 14  # blocks got no version of their own, and this is the first that only releases with blocks know
    return max(5 if operator.options["keep_num_dims"] else 1, _hybrid(operator, 3, 12))


def _hybrid(operator: Operator, per_tensor: int, per_channel: int) -> int:
    params = operator.input(1).type.quant
    if params is None or not operator.outputs[0].is_float:
        return 1
    return per_tensor if params.axis is None else per_channel


def _convolution(operator: Operator) -> int:
    is_grouped = dims.surely_different(operator.input(0).shape[3], operator.input(1).shape[3])
    return 6 if is_grouped else _hybrid(operator, 2, 5)


def _multiply(operator: Operator) -> int:
    scales = [float(value.type.quant.scale) for value in operator.tensors if value.type.quant]
    return 3 if len(scales) == 3 and scales[0] * scales[1] >= scales[2] else 1


_BY_FEATURE: dict[str, Callable[[Operator], int]] = {
    "BROADCAST_TO": lambda op: 2,
    "CAST": lambda op: max(_CAST_TYPES.get(value.dtype.name, 1) for value in (op.input(0), op.outputs[0])),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": lambda op: max(2 if _is_dilated(op) else 1, _hybrid(op, 4, 6)),
    "DEQUANTIZE": _dequantize,
    "FULLY_CONNECTED": _fully_connected,
    "MUL": _multiply,
    "RESIZE_BILINEAR": lambda op: 3 if op.options["half_pixel_centers"] else 1,
    "TRANSPOSE": lambda op: 6 if op.outputs[0].rank > 5 else 1,
    "TRANSPOSE_CONV": _transposed_convolution,
}


def operator_version(operator: Operator) -> int:
    code = operator.code
    result = operator.outputs[0]
    return max(
        _BY_TYPE[code].get(result.dtype.name, 1) if code in _BY_TYPE else 1,
        _ON_INT8.get(code, 1) if result.dtype == INT8 else 1,
        _ABOVE_RANK_4.get(code, 1) if result.rank > 4 else 1,
        _BY_FEATURE[code](operator) if code in _BY_FEATURE else 1,
    )
