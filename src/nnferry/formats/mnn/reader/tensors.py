"""Constants and layers' weights, in every form that MNN stores them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.codebook import Codebook
from nnferry.formats.mnn.reader.model import SourceModel, numbers
from nnferry.formats.mnn.reader.values import storage_type
from nnferry.ir import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    Array,
    Builder,
    Quantization,
    Value,
    Weights,
    constant,
    require,
)
from nnferry.wire.flat_reader import Table, require_known

MAX_SPARSE_ELEMENTS = 2**28

_PACKED, _SPARSE, _HALVES, _BYTES, _FLOATS = 1, 2, 3, 4, 8  # IDSTQuan's types
_NOTHING: Array = np.zeros(0, FLOAT32)
_BLOB_VECTORS = {
    "DT_FLOAT": ("float32s", "<f4"), "DT_HALF": ("uint8s", "<f2"), "DT_BFLOAT16": ("uint8s", "<u2"),
    "DT_INT32": ("int32s", "<i4"), "DT_QINT32": ("int32s", "<i4"), "DT_BOOL": ("int32s", "<i4"),
    "DT_INT64": ("int64s", "<i8"), "DT_INT8": ("int8s", "i1"), "DT_QINT8": ("int8s", "i1"),
    "DT_UINT8": ("uint8s", "u1"), "DT_QUINT8": ("uint8s", "u1"),
}  # fmt: skip


def shaped(data: Array | None, shape: Sequence[int], what: str) -> Value:
    data = _NOTHING if data is None else data
    fits = min(shape, default=0) >= 0 and data.size == math.prod(shape) and len(shape) <= 16
    require(fits and math.prod(filter(None, shape)) < 2**40, f"{what}: {data.size} values do not fill {list(shape)}")
    return constant(data.reshape(shape))


def read_blob(b: Builder, model: SourceModel, blob: Table) -> Value:
    require_known(blob)
    if blob.dataType not in _BLOB_VECTORS:
        raise UnsupportedError(f"tensors of type {blob.dataType}")
    field, code = _BLOB_VECTORS[blob.dataType]
    dtype, shape = np.dtype(code), numbers(blob.dims)
    data = getattr(blob, field)
    if data is None and len(numbers(blob.external)) > 1:
        (data,) = model.external(numbers(blob.external), dtype)
    data = _NOTHING if data is None else data
    require(data.nbytes % dtype.itemsize == 0, f"its {data.nbytes} bytes are not whole {blob.dataType} values")
    data = data.view(dtype)
    if blob.dataFormat == "NC4HW4" and len(shape) > 1 and min(shape) > 0:
        data = _unpacked(data, shape)
    value = shaped(data, shape, "its data")
    if blob.dataType == "DT_HALF":
        return b.dequantize(value) if data.size > 64 else b.cast(value, dtype=FLOAT32)
    if blob.dataType == "DT_BFLOAT16":
        return constant(Weights(shape, FLOAT32, lambda: (value.array().astype("<u4") << 16).view(FLOAT32)))
    if blob.dataType == "DT_INT64":
        return constant(data.clip(-(2**31), 2**31 - 1).astype(INT32).reshape(shape))
    assert value.dtype == storage_type(blob.dataType)
    return value


def _unpacked(data: Array, shape: Sequence[int]) -> Array:
    """Stored as [channels / 4, batch, area, 4]."""
    batch = shape[0]
    channels = shape[1]
    area = math.prod(shape[2:])
    groups = (channels + 3) // 4
    require(data.size == batch * groups * area * 4, f"its data: {data.size} values do not fill packed {list(shape)}")
    return data.reshape(groups, batch, area, 4).transpose(1, 0, 3, 2).reshape(batch, -1, area)[:, :channels]


class Filter:
    """A convolution's flat weights and its bias. The weights' shape comes later, as it depends on their number."""

    def __init__(
        self, model: SourceModel, weight: Array | None, bias: Array | None, quan: Table | None, place: Sequence[int]
    ):
        self.bias = bias
        self._quan = quan
        self._alpha: Array = _NOTHING
        if quan is None or quan.type == _FLOATS or (weight is not None and weight.size):
            if weight is None and place:
                weight, stored_bias = model.external(place, FLOAT32, FLOAT32)
                self.bias = stored_bias if stored_bias.size else bias
            self._use(_NOTHING if weight is None else weight)
            return
        require_known(quan)
        halves = quan.scaleStorage == "FP16"
        buffer = quan.buffer
        alpha = quan.alphaFp16 if halves else quan.alpha
        index = quan.index
        if buffer is None and place:
            dtypes = UINT8, FLOAT16 if halves else FLOAT32, FLOAT32, np.dtype("<u4")
            buffer, alpha, stored_bias, stored_index = model.external([*place, 0, 0][:5], *dtypes)
            self.bias = stored_bias if stored_bias.size else bias
            index = stored_index if stored_index.size else index
        if alpha is not None:
            self._alpha = alpha.view(FLOAT16).astype(FLOAT32) if halves else alpha
        self._decode(quan, (_NOTHING if buffer is None else buffer).view(UINT8), index)

    def _use(self, data: Array) -> None:
        self._data = Weights.of(data)
        self._bits = 8

    def _decode(self, quan: Table, buffer: Array, index: Array | None) -> None:
        if index is not None:
            self._data = _scattered(quan.weightSize, index, self._alpha)
        elif quan.type == _HALVES:
            require(buffer.size % 2 == 0, "its half-precision weights have an odd number of bytes")
            self._use(buffer.view(FLOAT16))
        elif quan.type == _BYTES:
            self._use(buffer.view(INT8))
        elif quan.type in (_PACKED, _SPARSE):
            book = Codebook(buffer, wide_shape=quan.shapeInt32)
            if quan.type == _SPARSE:
                _check_dense_size(book.count)
            self._data = book.dense() if quan.type == _PACKED else book.sparse(self._alpha)
            self._bits = book.value_bits
        else:
            raise UnsupportedError(f"weights stored as type {quan.type}")

    @property
    def size(self) -> int:
        return self._data.size

    def value(self, b: Builder, shape: tuple[int, ...], factor: float = 1) -> Value:
        """As floats. Compressed weights stay compressed wherever the IR can say the same exactly."""
        require(self.size, "it has no weights, as in the files that MNNConvert's --benchmarkModel writes")
        require(min(shape) > 0 and self.size == math.prod(shape), f"its {self.size} weights do not fill {list(shape)}")
        data = self._data
        if data.dtype == INT8:
            return self._dequantized(b, shape, factor)
        stored = _recipe(shape, data.dtype, lambda: data.load().reshape(shape))
        return b.dequantize(stored) if data.dtype == FLOAT16 else stored

    def _scales(self) -> tuple[Array, Array]:
        """For each block, the scale and offset with which a weight is q * scale + offset."""
        quan, alpha = self._quan, self._alpha
        assert quan is not None
        is_old = quan.type == _BYTES and quan.aMin == 0 and abs(quan.quantScale) < 1e-6
        is_asymmetric = quan.readType != 0 or is_old
        numbers_per_block = 2 if is_asymmetric else 1  # a scale, perhaps after an offset
        blocks = alpha.size // numbers_per_block
        fits = blocks > 0 and self.size % blocks == 0 and alpha.size % numbers_per_block == 0
        require(fits, f"its {alpha.size} scales do not divide its {self.size} weights")
        factor = np.float32(1 if quan.has_scaleInt or is_old else quan.quantScale)
        if not is_asymmetric:
            return alpha * factor, np.zeros_like(alpha)
        lowest = np.float32(min(quan.aMin or -128, 0))
        return alpha[1::2] * factor, (alpha[::2] - lowest * alpha[1::2]) * factor

    def _dequantized(self, b: Builder, shape: tuple[int, ...], factor: float) -> Value:
        with np.errstate(all="ignore"):
            scale, offset = (part * np.float32(factor) for part in self._scales())
            zero = np.where(offset == 0, 0, -offset / scale)
        return dequantized(b, self._data, shape, scale, offset, zero, self._bits)


def dequantized(
    b: Builder, data: Weights, shape: tuple[int, ...], scale: Array, offset: Array, zero: Array, bits: int = 8
) -> Value:
    """Flat integers in equal blocks, each with its scale and offset. `zero` is the integer that would give 0."""
    blocks, limit = len(scale), 2 ** (bits - 1)
    per_row = blocks // shape[0]
    is_regular = blocks == 1 or blocks == shape[0] or (blocks % shape[0] == 0 and shape[1] % per_row == 0)
    with np.errstate(all="ignore"):
        is_whole = (np.abs(zero - np.rint(zero)) < 1e-4) & (zero >= -limit) & (zero <= limit - 1)
    if not (is_regular and (is_whole & (scale >= 0) & np.isfinite(scale)).all()):
        return _recipe(
            shape, FLOAT32, lambda: (data.load().reshape(blocks, -1) * scale[:, None] + offset[:, None]).reshape(shape)
        )

    is_live = scale > 0  # runtimes want positive scales, so an all-zero block gets any

    def integers() -> Array:
        rows = data.load().reshape(blocks, -1)
        return (rows if is_live.all() else rows * is_live[:, None]).reshape(shape)

    parts = np.where(is_live, scale, np.float32(1)), np.rint(zero).astype(INT8)
    narrow = bits if bits < 8 else None
    if blocks == shape[0]:
        params = Quantization(*parts, axis=0, bits=narrow)
    elif blocks == 1:
        params = Quantization(parts[0].reshape(()), parts[1].reshape(()), bits=narrow)
    else:
        grid = (shape[0], per_row, *shape[2:])
        scales, zeros = (np.broadcast_to(part.reshape(*grid[:2], *[1] * (len(grid) - 2)), grid) for part in parts)
        params = Quantization(scales, zeros, axis=1, block_size=shape[1] // per_row, bits=narrow)
    return b.dequantize(constant(Weights(shape, INT8, integers), quant=params), params=params)


def _recipe(shape: tuple[int, ...], dtype: np.dtype[np.generic], load: Callable[[], Array]) -> Value:
    return constant(Weights(shape, dtype, load))


def _check_dense_size(count: int) -> None:
    if count > MAX_SPARSE_ELEMENTS:
        raise UnsupportedError(f"sparse weights of more than {MAX_SPARSE_ELEMENTS:,} elements")


def _scattered(count: int, positions: Array, values: Array) -> Weights:
    _check_dense_size(count)
    require(positions.size == values.size and (positions < count).all(), "its sparse weights' positions do not fit")

    def load() -> Array:
        dense = np.zeros(count, FLOAT32)
        dense[positions] = values
        return dense

    return Weights((count,), FLOAT32, load)
