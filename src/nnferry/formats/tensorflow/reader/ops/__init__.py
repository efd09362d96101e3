"""TensorFlow's operators, one file per family. Importing this package registers them all."""

from nnferry.formats.tensorflow.reader.ops import (  # noqa: F401
    arithmetic,
    convolution,
    detection,
    indexing,
    lists,
    matrices,
    movement,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    signal,
    variables,
)
