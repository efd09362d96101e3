"""The norms that TFLite lacks."""

from __future__ import annotations

from nnferry.formats.circle.reader.table import reads
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import along_axis


@reads("INSTANCE_NORM")
def instance_norm(b: Builder, x: Value, gamma: Value, beta: Value, *, epsilon: float) -> Value:
    """Images have their channels last, but a tensor of rank 3 is [batch, channels, length]."""
    require(x.rank in (3, 4), f"it cannot normalise {x.type}")
    axes, channels = ((1, 2), 3) if x.rank == 4 else ((2,), 1)
    scale, bias = (along_axis(b, b.flatten(vector), channels, x.rank) for vector in (gamma, beta))
    return b.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon)


@reads("RMS_NORM")
def rms_norm(b: Builder, x: Value, gamma: Value, *, epsilon: float) -> Value:
    return b.rms_norm(x, b.flatten(gamma), axes=[-1], epsilon=epsilon)
