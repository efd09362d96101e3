"""PyTorch's operators, one file per family.

Both file formats use them. Overloads are told apart by their arguments, and the first that fits wins. In-place forms
(`add_`) come from the functional ones: see `Interpreter`.
"""

# The table loads them in this order until it finds an operator, so the commonest come first.
FAMILIES = (
    "convolution", "arithmetic", "activations", "movement", "pooling", "norms", "matrices", "slicing", "generators",
    "indexing", "casts", "unary", "reductions", "resize", "quantization", "recurrent", "attention", "complex_numbers",
    "random", "sampling", "scattering", "signal", "experts", "sorting",
    "quantized_tensors", "quantized_layers", "quantized_recurrent", "observers",
)  # fmt: skip
