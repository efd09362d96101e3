"""TensorFlow's operators, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "norms", "matrices", "slicing", "generators",
    "indexing", "casts", "unary", "reductions", "resize", "variables", "quantization", "recurrent", "complex_numbers",
    "detection", "lists", "random", "sampling", "scattering", "signal", "sorting", "tables", "ragged", "cudnn",
)  # fmt: skip
