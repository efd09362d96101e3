"""PyTorch's operators in terms of the IR's, one file per family. Both file formats use this one table.

Overloads are told apart by their arguments. The first that fits wins, so all overloads of a name are in one file.
In-place forms (`add_`) come from the functional ones: see `Interpreter`.
"""

from nnferry.formats.torch.reader.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    casts,
    complex_numbers,
    convolution,
    generators,
    indexing,
    matrices,
    movement,
    norms,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    signal,
    slicing,
    sorting,
    unary,
)
from nnferry.formats.torch.reader.table import aten

__all__ = ["aten"]
