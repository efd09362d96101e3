"""Register every operator."""

from nnferry.formats.tflite.reader.ops import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    detection,
    indexing,
    matrices,
    mediapipe,
    movement,
    recurrent,
    reductions,
    signal,
    variables,
)
