"""Reductions."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, WORDS
from nnferry.formats.tflite.writer.ops import reductions as lite

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("reduce_sum", "reduce_prod", "reduce_max", types=WORDS)(lite.reduce)
KERNELS.emits("reduce_mean", types=FLOATS)(lite.reduce)
KERNELS.emits("reduce_any", "reduce_all")(lite.reduce)
KERNELS.emits("arg_max", "arg_min", types=WORDS)(lite.position)
