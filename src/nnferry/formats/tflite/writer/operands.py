"""What the kernel families share."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import data_type
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import FLOAT32, INT32, INT64, DType, Node, OpName
from nnferry.ir.op import ACTIVATION

UINT64: DType = np.dtype(np.uint64)


FLOATS = (FLOAT32,)
WORDS = (FLOAT32, INT32)
NUMBERS = (FLOAT32, INT32, INT64)
LARGEST_FLOAT = float(np.finfo(np.float32).max)

# The operators whose names are not the IR's own in capitals.
_CODES: dict[OpName, str] = {
    "sigmoid": "LOGISTIC",
    "mod": "FLOOR_MOD",
    "logical_xor": "NOT_EQUAL",
    "bit_xor": "BITWISE_XOR",
    "shift_right": "RIGHT_SHIFT",
    "reduce_sum": "SUM",
    "reduce_mean": "MEAN",
}
_FUSED = {None: "NONE", "relu": "RELU", "relu6": "RELU6"}


def fused_activation(node: Node) -> dict[str, str]:
    return {"fused_activation_function": _FUSED[node.attrs.get(ACTIVATION)]}


def is_float(node: Node) -> bool:
    return bool(data_type(node) == FLOAT32)


def builtin_code(node: Node) -> str:
    return _CODES.get(node.op) or node.op.upper()


def direct(out: Emitter, node: Node) -> None:
    """An op that is one operator, with the same operands and no options."""
    out.op(builtin_code(node), node.inputs, node.outputs)


def on_last_axis(node: Node) -> bool:
    return bool(node.attrs["axis"] == node.output.rank - 1)
