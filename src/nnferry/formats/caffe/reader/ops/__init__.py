"""Caffe's layer types, one file per family. Importing this package registers them all."""

from nnferry.formats.caffe.reader.ops import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    detection,
    movement,
    norms,
    pooling,
    recurrent,
    reductions,
    resize,
    unary,
)
