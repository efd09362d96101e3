"""TFLite's operators, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "matrices", "slicing", "generators", "indexing",
    "casts", "unary", "reductions", "variables", "quantization", "control", "recurrent", "detection", "mediapipe",
    "random", "scattering", "signal", "sorting",
)  # fmt: skip
