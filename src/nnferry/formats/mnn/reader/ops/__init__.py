"""Importing this registers every operator."""

from nnferry.formats.mnn.reader.ops import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    detection,
    indexing,
    lists,
    matrices,
    movement,
    pooling,
    quantization,
    raster,
    recurrent,
    reductions,
    resize,
    slicing,
)
