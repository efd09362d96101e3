"""Activation functions and softmax. LOG_SOFTMAX is left out: onert never resizes its result."""

from __future__ import annotations

import math

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import FLOATS, direct, on_last_axis
from nnferry.formats.tflite.writer.ops import activations as lite

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("relu", "sigmoid", types=FLOATS)(direct)
KERNELS.emits("clip", when=lambda node: node.attrs["low"] == 0 and node.attrs["high"] in (6, math.inf))(lite.clip)
KERNELS.emits("elu", when=lambda node: node.attrs["alpha"] == 1)(lite.elu)
KERNELS.emits("leaky_relu")(lite.leaky_relu)
KERNELS.emits("gelu")(lite.gelu)
KERNELS.emits("softmax", when=on_last_axis)(lite.softmax)
