"""Circle's own operators, one file per family. Importing this package registers them all."""

from nnferry.formats.circle.reader.ops import attention, matrices, norms  # noqa: F401
