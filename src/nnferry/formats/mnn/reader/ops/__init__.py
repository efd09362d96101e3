"""MNN's operators, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "norms", "matrices", "slicing", "generators",
    "indexing", "casts", "unary", "reductions", "resize", "quantization", "control", "recurrent", "detection", "lists",
    "raster", "sampling", "sorting", "uint8",
)  # fmt: skip
