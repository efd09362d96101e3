"""The operator readers, one file per family. Importing this package registers them all."""

from nnferry.formats.onnx.reading.operators import (  # noqa: F401
    activations,
    arithmetic,
    casts,
    convolution,
    generators,
    indexing,
    matrices,
    norms,
    pooling,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    slicing,
)
