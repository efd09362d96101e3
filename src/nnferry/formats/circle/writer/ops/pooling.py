"""Pools, on channels-last tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops import pooling as lite
from nnferry.formats.tflite.writer.ops.convolution import fits_window_kernel, is_undilated

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("max_pool", "average_pool", when=lambda node: fits_window_kernel(node) and is_undilated(node))(lite.pool)
