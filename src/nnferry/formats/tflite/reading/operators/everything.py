"""Register every operator."""

from nnferry.formats.tflite.reading.operators import (  # noqa: F401
    activations,
    arithmetic,
    control,
    detection,
    indexing,
    matrices,
    mediapipe,
    recurrent,
    reductions,
    shapes,
    signal,
    variables,
    windows,
)
