"""Mathematical functions of one operand."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, NUMBERS, direct
from nnferry.ir import BOOL

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("abs", "sqrt", "rsqrt", "square", "exp", "log", types=FLOATS)(direct)
KERNELS.emits("sin", "cos", "tanh", "floor", "round", types=FLOATS)(direct)
KERNELS.emits("neg", types=NUMBERS)(direct)
KERNELS.emits("logical_not", types=[BOOL])(direct)
