"""Operators that make a tensor from little or nothing: constants and ranges."""

from __future__ import annotations

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.operands import scalar, shape_of
from nnferry.ir import Builder, Value


@reads("FILL", numbers="copies")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(scalar(b, value), shape_of(shape))


@reads("ZEROS_LIKE")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), list(x.shape))


@reads("RANGE")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(*(scalar(b, value) for value in (start, limit, step)))
