"""Resizing, on channels-last tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops import resize as lite

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("resize", when=lite.is_bilinear_on_middle_axes)(lite.resize_bilinear)
