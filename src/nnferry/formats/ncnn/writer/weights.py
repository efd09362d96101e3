"""The arrays of NAME.bin, and the encodings that compressed weights can take there."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np

from nnferry.formats.ncnn.param import FLOAT16_TAG, FLOAT32_TAG, INT8_TAG, TABLE_TAG
from nnferry.ir import FLOAT32, UINT8, Array, DType, Value, Weights
from nnferry.ops.quantization import real_weights, stored_form

Arrange = Callable[[Array], Array]  # into the layer's own order


class Stored(NamedTuple):
    data: Weights
    header: bytes = b""
    compression: str | None = None

    def write_to(self, file: BinaryIO) -> None:
        file.write(self.header)
        self.data.write_to(file)
        file.write(bytes(-self.data.nbytes % 4))


def bare(numbers: Value | Array) -> Stored:
    """Float32 with no tag, as biases and scales are."""
    weights = real_weights(numbers) if isinstance(numbers, Value) else Weights.of(numbers)
    return Stored(_converted(weights, FLOAT32, None))


def tagged(numbers: Value | Array, arrange: Arrange | None = None) -> Stored:
    """Integers go through a table of 256 floats. If each channel has a scale, the table has the largest."""
    form = stored_form(numbers) if isinstance(numbers, Value) else None
    if form is None:
        return Stored(_converted(bare(numbers).data, FLOAT32, arrange), _tag(FLOAT32_TAG))
    data, params = real_weights(form[0]), form[1]
    if params is None:
        return Stored(_converted(data, data.dtype, arrange), _tag(FLOAT16_TAG), "fp16")
    steps = np.arange(256, dtype=UINT8).view(data.dtype).astype(FLOAT32) - params.zero_point.flat[0]
    table = (steps * params.scale.max()).astype(FLOAT32)
    return Stored(_converted(data, UINT8, arrange), _tag(TABLE_TAG) + table.tobytes(), "w8")


def channel_ratios(value: Value) -> Array | None:
    """What each channel must still be multiplied by, after `tagged`."""
    params = (stored_form(value) or (None, None))[1]
    if params is None or np.ptp(params.scale) == 0:
        return None
    return np.asarray(params.scale / params.scale.max(), FLOAT32)


def fits_table(value: Value, channel_axis: int | None) -> bool:
    """Whether `tagged` can hold the constant, given a multiplication along this axis."""
    data, params = stored_form(value) or (value, None)
    if params is None:
        return True
    has_ratios = channel_ratios(value) is not None
    is_uniform = np.ptp(params.zero_point) == 0 and (not has_ratios or params.axis == channel_axis)
    return bool(data.dtype.itemsize == 1 and not params.block_size and is_uniform and params.scale.min() > 0)


def integers(value: Value) -> Stored:
    """For a layer that computes on them."""
    return Stored(real_weights(value), _tag(INT8_TAG), "int8")


def _converted(weights: Weights, dtype: DType, arrange: Arrange | None) -> Weights:
    if arrange is not None:
        return Weights((weights.size,), dtype, lambda: arrange(weights.load()).astype(dtype).ravel())
    return weights if weights.dtype == dtype else Weights(weights.shape, dtype, lambda: weights.load().astype(dtype))


def _tag(tag: int) -> bytes:
    return struct.pack("<I", tag)
