"""PyTorch's element types, and tensors as an archive stores them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.values import Content, Quantized, qparams
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import FLOAT32, INT8, INT32, UINT8, Array, DType, Quantization, TensorType, Weights, constant
from nnferry.support.record import Record
from nnferry.wire.zip import Archive

# In the order of PyTorch's ScalarType, by which TorchScript names them.
TYPE_NAMES = (
    "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64",
    "complex32", "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2",
)  # fmt: skip
BFLOAT16 = TYPE_NAMES.index("bfloat16")
COMPLEX = (TYPE_NAMES.index("complex64"), TYPE_NAMES.index("complex128"))
QUANTIZED_TYPES = {
    TYPE_NAMES.index(name): dtype for name, dtype in (("qint8", INT8), ("quint8", UINT8), ("qint32", INT32))
}
_DTYPES = {code: np.dtype(TYPE_NAMES[code]) for code in (*range(8), 11)} | {BFLOAT16: FLOAT32}
WIDENED_NOTE = "bfloat16 tensors are computed in float32, so results are a little more precise than PyTorch's"


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TYPE_NAMES[code] if 0 <= code < len(TYPE_NAMES) else f"number {code}"
        raise UnsupportedError(f"tensors of type {name} are not supported")
    return _DTYPES[code]


class StoredTensor(Record):
    """Equal records are one tensor, which is how tied weights stay shared."""

    archive: Archive
    member: str
    code: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    params: Quantization | None = None

    @classmethod
    def checked(cls, archive: Archive, member: str, code: int, offset: Any, shape: Any, strides: Any) -> StoredTensor:
        paired = isinstance(shape, tuple | list) and isinstance(strides, tuple | list) and len(shape) == len(strides)
        if not paired or not all(type(n) is int and 0 <= n < 2**48 for n in (offset, *shape, *strides)):
            raise archive.damaged(f"the tensor in {member} has impossible sizes or strides")
        TensorType(FLOAT32, tuple(shape)).check_limits()
        return cls(archive, member, code, offset, tuple(shape), tuple(strides))

    def quantized(self, scheme: Any) -> StoredTensor:
        """`scheme` is as pickled: a name, then a scale and a zero point, or vectors of them and their axis."""
        if self.code not in QUANTIZED_TYPES:
            raise UnsupportedError(f"quantised tensors of type {TYPE_NAMES[self.code]} are not supported")
        dtype = QUANTIZED_TYPES[self.code]
        match scheme:
            case (_, float(scale), int(zero_point)) if abs(zero_point) < 2**32:
                return self._replace(params=qparams(scale, zero_point, dtype))
            case (_, scales, zero_points, int(axis)) if 0 <= axis < len(self.shape):
                vectors = [_vector(each) for each in (scales, zero_points)]
                if all(each is not None and each.shape == (self.shape[axis],) for each in vectors):
                    return self._replace(params=qparams(vectors[0], vectors[1], dtype, axis))
        raise self.archive.damaged(f"the quantised tensor in {self.member} has scales that do not fit it")

    @property
    def is_contiguous(self) -> bool:
        steps = enumerate(zip(self.shape, self.strides, strict=True))
        return all(size == 1 or stride == math.prod(self.shape[axis + 1 :]) for axis, (size, stride) in steps)

    def content(self) -> Content:
        if self.params is not None:
            return Quantized(constant(self._view(QUANTIZED_TYPES[self.code])), self.params)
        if self.code in COMPLEX:
            array = self._view(np.dtype(TYPE_NAMES[self.code]))
            return Complex(constant(array.real), constant(array.imag))
        if self.code == BFLOAT16:
            halves = self._view(np.dtype(np.uint16))
            return constant(Weights(self.shape, FLOAT32, lambda: (halves.astype(np.uint32) << 16).view(FLOAT32)))
        return constant(self._view(dtype_of(self.code)))

    def _view(self, dtype: DType) -> Array:
        if 0 in self.shape:
            return np.zeros(self.shape, dtype)
        data, width = self.archive.view(self.member), dtype.itemsize
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        if (last + 1) * width > len(data):
            raise self.archive.damaged(f"{self.member} holds {len(data)} bytes, too few for shape {list(self.shape)}")
        return np.ndarray(self.shape, dtype, data, self.offset * width, [stride * width for stride in self.strides])


def _vector(item: Any) -> Array | None:
    """Before PyTorch 1.5, scales and zero points were saved as lists."""
    if isinstance(item, StoredTensor) and item.code in _DTYPES and item.code != BFLOAT16:
        return item._view(dtype_of(item.code))
    is_numbers = isinstance(item, list) and all(type(each) in (int, float) and abs(each) < 2**63 for each in item)
    return np.array(item) if is_numbers else None
