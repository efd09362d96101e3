"""The IR's operators, one file per family. Importing this package registers them all."""

from nnferry.ir import OPS
from nnferry.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    decoder,
    detection,
    elementwise,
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
    slicing,
    sorting,
    space_batch,
    unary,
)

# The ops with each trait, for `made_by` and for registering rules.
RESHAPES = tuple(op.name for op in OPS.values() if op.reshapes)
WEIGHTED = tuple(op.name for op in OPS.values() if op.has_weights)
REDUCTIONS = tuple(op.name for op in OPS.values() if op.reduces)
