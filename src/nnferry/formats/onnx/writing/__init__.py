"""The parts of the ONNX writer. Importing this package registers every kernel and rewrite on `TARGET`."""

from nnferry.formats.onnx.writing import (  # noqa: F401
    control,
    element_types,
    elementwise,
    images,
    indexing,
    integer_kernels,
    layers,
    movement,
    quantization,
    recurrent,
    reductions,
    windows,
)
from nnferry.formats.onnx.writing.target import TARGET

__all__ = ["TARGET"]
