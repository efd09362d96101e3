"""TensorFlow's own readings of inputs and attributes that many operators share."""

from __future__ import annotations

from nnferry.frontend import operands
from nnferry.ir import BOOL, Builder, Value


def shape_of(b: Builder, shape: Value) -> Value:
    """Old graphs may give a scalar."""
    return operands.shape_of(b.flatten(shape) if shape.rank == 0 else shape)


def truth(b: Builder, x: Value) -> Value:
    """A scalar is true if it is not zero, and any other tensor if it is not empty."""
    return b.cast(x, dtype=BOOL) if x.rank == 0 else b.greater(b.value(x.size), 0)


def channel_axis(data_format: str, rank: int) -> int:
    operands.check_choice(
        "data_format", data_format, ("NDHWC", "NCDHW") if rank == 5 and len(data_format) == 5 else ("NHWC", "NCHW")
    )
    return 1 if data_format.startswith("NC") else rank - 1
