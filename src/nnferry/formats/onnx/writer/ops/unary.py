"""Mathematical functions of one operand."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import BOOLS, FLOATS, NUMBERS, SIGNED, SINGLE, UNSIGNED, direct, same_name

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("abs", "sign", types=NUMBERS)(same_name)
KERNELS.emits("neg", types=FLOATS | SIGNED)(same_name)
KERNELS.emits("exp", "log", "sqrt", "sin", "cos", "tanh", types=FLOATS)(same_name)
KERNELS.emits("floor", "ceil", "round", "reciprocal", types=FLOATS)(same_name)
KERNELS.emits("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", types=SINGLE)(same_name)
KERNELS.emits("is_nan", types=FLOATS)(direct("IsNaN"))
KERNELS.emits("is_inf", types=FLOATS)(direct("IsInf"))
KERNELS.emits("logical_not", types=BOOLS)(direct("Not"))
KERNELS.emits("bit_not", types=SIGNED | UNSIGNED)(direct("BitwiseNot"))
