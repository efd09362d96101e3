"""PyTorch's operators in terms of the IR's, one file per family. Both file formats use this one table.

Overloads are told apart by their arguments. In-place forms (`add_`) come from the functional ones: see `Machine`.
"""

from nnferry.formats.torch.aten import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    complex_numbers,
    convolution,
    creation,
    functions,
    indexing,
    joining,
    matrices,
    norms,
    ordering,
    pooling,
    properties,
    quantization,
    recurrent,
    reductions,
    resampling,
    scattering,
    shapes,
    spectral,
)
from nnferry.formats.torch.aten.table import aten

__all__ = ["aten"]
