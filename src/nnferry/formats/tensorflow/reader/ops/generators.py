"""Operators that make a tensor from little or nothing: constants and ranges."""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.attributes import Strings
from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.ir import INT32, Builder, DType, Value


@reads("Fill", ignores="index_type", linear=True)
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.broadcast_to(b.reshape(value, []), shape_of(b, shape))


@reads("Empty", ignores="init")
def empty(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return fill(b, shape, b.value(0, dtype))


@reads("ZerosLike", linear=True)
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), list(x.shape))


@reads("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(1, x.dtype), list(x.shape))


@reads("Range")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(*(b.reshape(value, []) for value in (start, limit, step)))


@reads("LinSpace")
def lin_space(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    step = b.div(b.sub(stop, start), b.cast(b.maximum(b.sub(count, 1), 1), dtype=start.dtype))
    return b.add(b.mul(b.cast(positions(b, count), dtype=start.dtype), step), start)


@reads("DeviceIndex")
def device_index(b: Builder, *, device_names: Strings) -> Value:
    """Keras chooses between a recurrent layer's kernels with this."""
    return b.value(device_names.index("CPU") if "CPU" in device_names else len(device_names), INT32)
