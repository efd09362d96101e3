"""Caffe's layer types, one file per family."""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "norms", "unary", "reductions", "resize",
    "recurrent", "detection",
)  # fmt: skip
