"""Read a Circle model: TFLite's operators, and a few of its own."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import UnsupportedError
from nnferry.formats.circle.schema import SCHEMA
from nnferry.formats.tflite import reader as tflite
from nnferry.formats.tflite.reader.model import Dialect
from nnferry.formats.tflite.reader.ops.matrices import batch_matmul
from nnferry.formats.tflite.reader.table import Operators
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, Model, Value, require
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import slice_axis
from nnferry.options import ReadOptions

_OPERATORS = Operators(tflite.TFLITE.operators)
_CIRCLE = Dialect("Circle", SCHEMA, _OPERATORS)
reads = _OPERATORS.reads


def operators() -> list[str]:
    return _OPERATORS.names()


def read(path: Path, options: ReadOptions) -> Model:
    return tflite.read(path, options, _CIRCLE)


@reads("BATCH_MATMUL", numbers="weights")
def matmul(b: Builder, x: Value, y: Value, *, adjoint_lhs: bool, adjoint_rhs: bool) -> Value:
    return batch_matmul(b, x, y, adj_x=adjoint_lhs, adj_y=adjoint_rhs)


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


@reads("ROPE")
def rotate(b: Builder, x: Value, sines: Value, cosines: Value, *, mode: str) -> Value:
    """Each element of the last axis's first half turns with its fellow in the second."""
    check_choice("the mode", mode, ["GPT_NEOX"])
    check_rank(x, 4)
    if sines.size != x.shape[3] or cosines.size != x.shape[3]:
        raise UnsupportedError("tables for more than one position")
    half = x.shape[3] // 2
    turned = b.concat(b.neg(slice_axis(b, x, 3, half)), slice_axis(b, x, 3, None, half), axis=3)
    return b.add(b.mul(x, cosines), b.mul(turned, sines))
