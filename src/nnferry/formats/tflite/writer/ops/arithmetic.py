"""Arithmetic, comparison, logic and selection."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, LARGEST_FLOAT, NUMBERS, WORDS, direct, fused_activation
from nnferry.ir import BOOL, INT32, INT64, Node, TensorType, constant

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("maximum", "minimum", "mod", types=NUMBERS)(direct)
KERNELS.emits("less", "less_equal", "greater", "greater_equal", types=NUMBERS)(direct)
KERNELS.emits("equal", "not_equal", types=[*NUMBERS, BOOL])(direct)
KERNELS.emits("logical_and", "logical_or", "logical_xor", types=[BOOL])(direct)
KERNELS.emits("floor_div", types=WORDS)(direct)
KERNELS.emits("bit_xor", types=[INT32])(direct)
KERNELS.emits("atan2", types=FLOATS, when=lambda node: node.input(0).shape == node.input(1).shape)(direct)


@KERNELS.emits("add", "sub", "mul", types=NUMBERS)
@KERNELS.emits("div", types=WORDS)
def arithmetic(out: Emitter, node: Node) -> None:
    out.op(node.op.upper(), node.inputs, node.outputs, **fused_activation(node))


@KERNELS.emits("pow", types=FLOATS)
def pow_reaching_infinity(out: Emitter, node: Node) -> None:
    """POW stops at the largest float."""
    result = node.output.type
    power = out.step("POW", node.inputs, result)
    stopped = out.step("EQUAL", [out.step("ABS", [power], result), constant(LARGEST_FLOAT)], result.with_dtype(BOOL))
    out.op("SELECT_V2", [stopped, out.step("MUL", [power, constant(2.0)], result), power], node.outputs)


@KERNELS.emits("bit_xor", types=[INT64])
def xor_by_halves(out: Emitter, node: Node) -> None:
    halves = [out.step("BITCAST", [x], TensorType(INT32, (*x.shape, 2))) for x in node.operands]
    out.op("BITCAST", [out.step("BITWISE_XOR", halves, TensorType(INT32, (*node.output.shape, 2)))], node.outputs)


def _shifts_by_known_amounts(node: Node) -> bool:
    """RIGHT_SHIFT takes a negative amount as 0."""
    amounts = node.input(1)
    return bool(amounts.dtype == INT32 and amounts.is_constant and (amounts.array() >= 0).all())


KERNELS.emits("shift_right", when=_shifts_by_known_amounts)(direct)


@KERNELS.emits("where")
def where(out: Emitter, node: Node) -> None:
    out.op("SELECT_V2", node.inputs, node.outputs)
