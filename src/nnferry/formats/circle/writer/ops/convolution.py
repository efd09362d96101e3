"""Convolutions, on channels-last tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops import convolution as lite

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("conv", when=lambda node: lite.fits_window_kernel(node) and lite.is_depthwise(node))(lite.depthwise_conv)
KERNELS.emits("conv", when=lambda node: lite.fits_window_kernel(node) and node.attrs["groups"] == 1)(lite.conv)
