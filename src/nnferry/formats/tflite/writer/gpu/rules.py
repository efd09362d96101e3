"""Exact equivalents of what the accelerator refuses or gets wrong."""

from __future__ import annotations

from nnferry.backend.rules.unroll import unroll
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer import target as litert
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, direct
from nnferry.formats.tflite.writer.rules.int32 import rank_limit
from nnferry.passes.rewrite import Rules

UNROLLING = unroll()
_RULES = Rules()
_KERNELS: Kernels[Emitter] = Kernels()

_KERNELS.emits("exp", "log", "pow", "rsqrt", types=FLOATS)(direct)

BEFORE_LAYOUT = Rules(litert.BEFORE_LAYOUT)
TARGET = Target(
    "TFLite", Rules(UNROLLING, litert.rules_for(rank_limit, _RULES)), Kernels(_KERNELS, litert.TARGET.kernels)
)
