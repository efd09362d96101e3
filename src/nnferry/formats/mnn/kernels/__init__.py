"""What MNN computes correctly, and rewrites around what it does not. Importing this package fills `TARGET`.

Ops named `mnn.*` stand for kernels with no twin in the IR. They exist only between `lower` and `write`.
"""

from nnferry.formats.mnn.kernels import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    integers,
    limits,
    matrices,
    movement,
    ordering,
    pooling,
    random,
    recurrent,
    reductions,
    sampling,
    scaling,
)
