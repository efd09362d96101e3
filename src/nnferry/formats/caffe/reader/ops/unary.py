"""Elementwise functions of one operand, other than activations."""

from __future__ import annotations

import math

from nnferry.formats.caffe.reader.table import reads
from nnferry.ir import Builder, Value, require

reads("AbsVal")(lambda b, x: b.abs(x))


def _log_of_base(base: float) -> float:
    require(base == -1 or (base > 0 and base != 1), f"{base} cannot be a base")
    return 1.0 if base == -1 else math.log(base)


@reads("Power", param="power_param")
def raised(b: Builder, x: Value, *, power: float, scale: float, shift: float) -> Value:
    return b.pow(b.add(b.mul(x, scale), shift), power)


@reads("Exp", param="exp_param")
def exp(b: Builder, x: Value, *, base: float, scale: float, shift: float) -> Value:
    return b.exp(b.mul(b.add(b.mul(x, scale), shift), _log_of_base(base)))


@reads("Log", param="log_param")
def log(b: Builder, x: Value, *, base: float, scale: float, shift: float) -> Value:
    return b.div(b.log(b.add(b.mul(x, scale), shift)), _log_of_base(base))
