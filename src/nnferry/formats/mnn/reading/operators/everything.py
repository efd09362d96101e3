"""Importing this registers every operator."""

from nnferry.formats.mnn.reading.operators import (  # noqa: F401
    activations,
    arithmetic,
    arrays,
    control,
    convolution,
    detection,
    indexing,
    integers,
    layers,
    pooling,
    recurrent,
    reductions,
    regions,
    resize,
    shapes,
    slicing,
)
