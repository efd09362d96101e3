"""ONNX's operators, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "norms", "matrices", "slicing", "generators",
    "indexing", "casts", "unary", "reductions", "resize", "quantization", "control", "recurrent", "attention", "bits",
    "lists", "microsoft", "random", "sampling", "scattering", "signal", "sorting", "early",
)  # fmt: skip
