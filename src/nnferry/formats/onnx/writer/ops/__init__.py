"""The parts of the ONNX writer. Importing this package registers every kernel and rewrite on `TARGET`."""

# The order of these imports is the order of registration.
# isort: off
from nnferry.formats.onnx.writer.ops import control  # noqa: F401
from nnferry.formats.onnx.writer.rules import dtype  # noqa: F401
from nnferry.formats.onnx.writer.ops import arithmetic, resize, indexing  # noqa: F401
from nnferry.formats.onnx.writer import quantization as integer_kernels  # noqa: F401
from nnferry.formats.onnx.writer.ops import matrices, movement, quantization, recurrent, reductions, convolution  # noqa: F401
from nnferry.formats.onnx.writer.target import TARGET

__all__ = ["TARGET"]
