"""TensorFlow's operators, one file per family. Importing this package registers them all."""

from nnferry.formats.tensorflow.operators import (  # noqa: F401
    convolutions,
    detection,
    elementwise,
    images,
    indexing,
    layers,
    lists,
    quantization,
    random,
    recurrent,
    reductions,
    shapes,
    signal,
    variables,
)
from nnferry.formats.tensorflow.operators.table import OPERATORS

__all__ = ["OPERATORS"]
