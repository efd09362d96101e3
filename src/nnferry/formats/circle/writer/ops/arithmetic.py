"""Arithmetic, comparison, logic and selection."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, LARGEST_FLOAT, NUMBERS, WORDS, direct
from nnferry.formats.tflite.writer.ops import arithmetic as lite
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Node, Value, constant

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("add", "sub", "mul", types=NUMBERS)(lite.arithmetic)
KERNELS.emits("less", "less_equal", "greater", "greater_equal", types=NUMBERS)(direct)
KERNELS.emits("equal", "not_equal", types=[*NUMBERS, BOOL])(direct)
KERNELS.emits("logical_and", "logical_or", "logical_xor", types=[BOOL])(direct)
KERNELS.emits("floor_div", types=WORDS)(direct)
KERNELS.emits("mod", types=[FLOAT32, INT64])(direct)
KERNELS.emits("minimum", types=[INT32])(direct)
KERNELS.emits("where", types=FLOATS)(lite.where)


@KERNELS.emits("div", "pow", types=FLOATS)
def div_or_pow_reaching_infinity(out: Emitter, node: Node) -> None:
    """DIV and POW stop at the largest float."""
    result = node.output.type
    y = out.step(node.op.upper(), node.inputs, result)
    stopped = out.step("EQUAL", [out.step("ABS", [y], result), constant(LARGEST_FLOAT)], result.with_dtype(BOOL))
    out.op("SELECT_V2", [stopped, out.step("ADD", [y, y], result), y], node.outputs)


def _is_never_nan(x: Value) -> bool:
    return x.is_constant and not np.isnan(x.array()).any()


@KERNELS.emits("maximum", "minimum", types=FLOATS)
def extreme_keeping_nan(out: Emitter, node: Node) -> None:
    """MAXIMUM and MINIMUM pass on a NaN only from their second operand."""
    x, y = node.operands
    if _is_never_nan(y):
        x, y = y, x
    if _is_never_nan(x):
        out.op(node.op.upper(), [x, y], node.outputs)
    else:
        is_number = out.step("EQUAL", [x, x], x.type.with_dtype(BOOL))
        out.op("SELECT_V2", [is_number, out.step(node.op.upper(), [x, y], node.output.type), x], node.outputs)
