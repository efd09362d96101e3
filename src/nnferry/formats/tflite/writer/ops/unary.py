"""Mathematical functions of one operand."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, LARGEST_FLOAT, NUMBERS, WORDS, direct
from nnferry.ir import BOOL, FLOAT32, Node, constant
from nnferry.ir.op import ACTIVATION

KERNELS: Kernels[Emitter] = Kernels()


def _squares_a_difference(node: Node) -> bool:
    difference = node.input(0).only_made_by("sub")
    return node.output.dtype == FLOAT32 and difference is not None and ACTIVATION not in difference.attrs


@KERNELS.emits("square", when=_squares_a_difference)
def squared_difference(out: Emitter, node: Node) -> None:
    difference = node.input(0).producer
    assert difference is not None
    out.op("SQUARED_DIFFERENCE", difference.inputs, node.outputs)


@KERNELS.emits("exp", types=FLOATS)
def exp_keeping_nan(out: Emitter, node: Node) -> None:
    """XNNPACK's exp of NaN is 0. No number exceeds its own exponential, and MAXIMUM passes on a second NaN."""
    (x,) = node.operands
    out.op("MAXIMUM", [out.step("EXP", [x], x.type), x], node.outputs)


@KERNELS.emits("log", types=FLOATS)
def log_keeping_infinity(out: Emitter, node: Node) -> None:
    """XNNPACK's log of infinity or NaN is about 88. The excess over the largest float is 0 for all else."""
    (x,) = node.operands
    excess = out.step("RELU", [out.step("SUB", [x, constant(LARGEST_FLOAT)], x.type)], x.type)
    out.op("ADD", [out.step("LOG", [x], x.type), excess], node.outputs)


def _is_of_a_norm(node: Node) -> bool:
    """XNNPACK's RSQRT of 0 is NaN, so it serves only a sum of squares and an epsilon."""
    total = node.input(0).made_by("add")
    if total is None or not (total.input(1).scalar() or 0) > 0:
        return False
    x = total.input(0)
    while (step := x.made_by("reduce_mean", "reduce_sum", "average_pool", "reshape", "transpose")) is not None:
        x = step.input(0)
    product = x.made_by("square", "mul")
    return product is not None and len(set(product.inputs)) == 1


KERNELS.emits("rsqrt", when=_is_of_a_norm)(direct)
KERNELS.emits("sqrt", "square", "sin", "cos", "tanh", "floor", "ceil", "round", types=FLOATS)(direct)
KERNELS.emits("abs", "sign", types=WORDS)(direct)
KERNELS.emits("neg", types=NUMBERS)(direct)
KERNELS.emits("logical_not", types=[BOOL])(direct)
