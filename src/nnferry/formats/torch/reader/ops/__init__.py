"""PyTorch's operators in terms of the IR's, one file per family. Both file formats use this one table.

Overloads are told apart by their arguments. In-place forms (`add_`) come from the functional ones: see `Interpreter`.
"""

# The order of these imports is the order of registration.
# isort: off
from nnferry.formats.torch.reader.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    complex_numbers,
    convolution,
    generators,
    unary,
    indexing,
    joining,
    matrices,
    norms,
    sorting,
    pooling,
    casts,
    quantization,
    recurrent,
    reductions,
    resize,
    scattering,
    movement,
    signal,
)
from nnferry.formats.torch.reader.table import aten

__all__ = ["aten"]
