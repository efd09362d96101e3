"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.formats.tflite.reader.lookup import interpolated
from nnferry.formats.tflite.reader.quantization import one_scale
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.ir import Array, Builder, OpName, Value, require

_UNARY: dict[str, OpName] = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "FLOOR": "floor", "LOGICAL_NOT": "logical_not", "NEG": "neg",
    "ROUND": "round", "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt", "SQUARE": "square",
}  # fmt: skip


def _unary(op: OpName) -> Callable[..., Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


for _name, _op in _UNARY.items():
    reads(_name)(_unary(_op))
reads("Erf", "FlexErf", custom=True)(_unary("erf"))


def _by_table(b: Builder, x: Value, ctx: NodeContext, function: Callable[[Array], Array]) -> Value | None:
    """None unless the operator is one on int16."""
    if ctx.output().kind != "INT16":
        return None
    (scale, zero), (output_scale, output_zero) = one_scale(ctx.input(0)), one_scale(ctx.output())
    require(ctx.input(0).kind == "INT16" and zero == output_zero == 0, "it needs int16 tensors with zero points of 0")
    return interpolated(b, x, function, scale, output_scale)


def _output_range(ctx: NodeContext) -> tuple[float, float]:
    scale, zero = one_scale(ctx.output())
    limits = np.iinfo(ctx.dtype())
    return (limits.min - zero) * scale, (limits.max - zero) * scale


@reads("EXP")
def exp(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    return _by_table(b, x, ctx, np.exp) or b.exp(x)


@reads("RSQRT")
def rsqrt(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    return _by_table(b, x, ctx, lambda t: np.where(t > 0, t**-0.5, _output_range(ctx)[1])) or b.rsqrt(x)


@reads("LOG")
def log(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    """On integers, what has no logarithm gives the lowest result."""
    if ctx.input(0).quant is None or ctx.output().quant is None:
        return b.log(x)
    lowest = _output_range(ctx)[0]
    from_table = _by_table(b, x, ctx, lambda t: np.where(t > 0, np.log(t), lowest))
    return from_table or b.where(b.greater(x, 0), b.log(x), lowest)
