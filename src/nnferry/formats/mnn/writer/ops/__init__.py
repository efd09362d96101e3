"""What MNN computes correctly, and rewrites around what it does not. Importing this package fills `TARGET`.

Ops named `mnn.*` stand for kernels with no twin in the IR. They exist only between `lower` and `write`.
"""

# The order of these imports is the order of registration.
# isort: off
from nnferry.formats.mnn.writer.ops import activations, arithmetic, control, convolution, indexing, casts  # noqa: F401
from nnferry.formats.mnn.writer.rules import limits  # noqa: F401
from nnferry.formats.mnn.writer.ops import matrices, movement, sorting, pooling, random, recurrent, reductions, sampling  # noqa: F401
from nnferry.formats.mnn.writer.rules import scaling  # noqa: F401
