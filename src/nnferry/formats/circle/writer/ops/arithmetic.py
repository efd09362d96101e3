"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import Kernels, is_float, of_type
from nnferry.formats.tflite.writer.ops import arithmetic as lite
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, DType, Node, Value, constant

KERNELS: Kernels = Kernels("elementwise")

_LARGEST = float(np.finfo(np.float32).max)
_NUMBERS = (FLOAT32, INT32, INT64)

_DIRECT: dict[str, Sequence[DType]] = {
    **dict.fromkeys(("abs", "sqrt", "rsqrt", "square", "exp", "log", "sin", "cos", "floor", "round"), (FLOAT32,)),
    **dict.fromkeys(("relu", "sigmoid", "tanh"), (FLOAT32,)),
    **dict.fromkeys(("neg", "less", "less_equal", "greater", "greater_equal"), _NUMBERS),
    **dict.fromkeys(("equal", "not_equal"), (*_NUMBERS, BOOL)),
    **dict.fromkeys(("logical_not", "logical_and", "logical_or", "logical_xor"), (BOOL,)),
    "floor_div": (FLOAT32, INT32),
    "mod": (FLOAT32, INT64),
    "minimum": (INT32,),
}
for _name, _dtypes in _DIRECT.items():
    KERNELS.emits(_name, when=of_type(*_dtypes))(lite.direct)

KERNELS.emits("add", "sub", "mul", when=of_type(*_NUMBERS))(lite.arithmetic)
KERNELS.emits("clip", when=lambda node: node.attrs["low"] == 0 and node.attrs["high"] in (6, np.inf))(lite.clip)
KERNELS.emits("elu", when=lambda node: node.attrs["alpha"] == 1)(lite.elu)
KERNELS.emits("leaky_relu")(lite.leaky_relu)
KERNELS.emits("gelu")(lite.gelu)
KERNELS.emits("where", when=is_float)(lite.where)


@KERNELS.emits("div", "pow", when=is_float)
def reaching_infinity(out: Emitter, node: Node) -> None:
    """DIV and POW stop at the largest float."""
    result = node.output.type
    y = out.step(node.op.upper(), node.inputs, result)
    stopped = out.step("EQUAL", [out.step("ABS", [y], result), constant(_LARGEST)], result.with_dtype(BOOL))
    out.op("SELECT_V2", [stopped, out.step("ADD", [y, y], result), y], node.outputs)


def _is_never_nan(x: Value) -> bool:
    return x.is_constant and not np.isnan(x.array()).any()


@KERNELS.emits("maximum", "minimum", when=is_float)
def keeping_nan(out: Emitter, node: Node) -> None:
    """MAXIMUM and MINIMUM pass on a NaN only from their second operand."""
    x, y = node.inputs[::-1] if _is_never_nan(node.inputs[1]) else node.inputs
    if _is_never_nan(x):
        out.op(node.op.upper(), [x, y], node.outputs)
    else:
        is_number = out.step("EQUAL", [x, x], x.type.with_dtype(BOOL))
        out.op("SELECT_V2", [is_number, out.step(node.op.upper(), [x, y], node.output.type), x], node.outputs)
