"""A tensor's declared type, quantisation and data. Data stays a view of the file, or a recipe that decodes one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite.reader.sparse import SparseLayout
from nnferry.ir import FLOAT32, Array, DType, Quantization, Shape, TensorType, Value, Weights, dims, require
from nnferry.ir.types import MAX_RANK, format_shape
from nnferry.ops.quantization import integer_range
from nnferry.wire.bits import packed_size, unpack_low_first_as
from nnferry.wire.flat_reader import Table, require_known
from nnferry.wire.flat_schema import UnknownEnum

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
_DTYPES = {name: np.dtype(name.lower()) for name in _PLAIN.split()}
_PACKED = {"INT4": ("INT8", 4), "UINT4": ("UINT8", 4), "INT2": ("INT8", 2)}
_ALIGNMENT = 16  # some writers pad each buffer to this


class Buffers:
    def __init__(self, tables: Sequence[Table], file: memoryview) -> None:
        self._file = file
        self._views = [self._view(table) for table in tables]
        self.constants: dict[object, Value] = {}  # tensors that share a buffer share a constant

    def _view(self, table: Table) -> Array:
        if table.offset > 1:
            return self.span(table.offset, table.size)
        data: Array | None = table.data
        return np.empty(0, np.uint8) if data is None else data

    def span(self, offset: int, size: int) -> Array:
        """Bytes that were appended after the tables."""
        require(offset + size <= len(self._file), "it is truncated: some of its data lies past the end of the file")
        return np.frombuffer(self._file, np.uint8, size, offset)

    def __getitem__(self, index: int) -> Array:
        require(index == 0 or index < len(self._views), f"there is no buffer {index}")
        return self._views[index] if index else np.empty(0, np.uint8)


class Tensor:
    def __init__(self, table: Table, index: int, buffers: Buffers, sibling: Callable[[int], Tensor]) -> None:
        self.table = table
        self.name: str = table.name or f"tensor_{index}"
        self._buffers = buffers
        self._sibling = sibling

    @property
    def kind(self) -> str:
        kind: str = self.table.type
        require(not isinstance(kind, UnknownEnum), f"tensor {self.name} has the unknown type {kind}")
        return kind

    @cached_property
    def dtype(self) -> DType:
        """Narrow integers are stored one to a byte."""
        kind = _PACKED[self.kind][0] if self.kind in _PACKED else self.kind
        if kind not in _DTYPES:
            raise UnsupportedError(f"tensors of type {kind}")
        return _DTYPES[kind]

    @property
    def bits(self) -> int | None:
        return _PACKED[self.kind][1] if self.kind in _PACKED else None

    @cached_property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape that the runtime starts with. A dynamic size has a placeholder here."""
        shape = () if self.table.shape is None else tuple(self.table.shape[: MAX_RANK + 1].tolist())
        try:
            TensorType(FLOAT32, shape).check_limits()
        except InvalidModelError as error:
            raise InvalidModelError(f"tensor {self.name}: {error}") from None
        return shape

    def declared_shape(self) -> Shape:
        signature = self.table.shape_signature
        if signature is None or not len(signature):
            return self.stored_shape
        require(len(signature) == len(self.stored_shape), f"the two shapes of tensor {self.name} differ in rank")
        return tuple(dims.fresh() if mark < 0 else n for mark, n in zip(signature, self.stored_shape, strict=True))

    @cached_property
    def quant(self) -> Quantization | None:
        """Converters leave ranges on float tensors, and scales of 0 on plain integers; neither means anything."""
        table = self.table.quantization
        if table is None or not self.kind.startswith(("INT", "UINT")):
            return None
        require_known(table)
        if table.details_type == "BlockwiseQuantization" and table.details is not None:
            return self._blocks(table.details)
        if table.details_type != "NONE":
            raise UnsupportedError(f"tensors with {table.details_type}")
        scale, zero = table.scale, table.zero_point
        if scale is None or not scale.any():
            return None
        zero = np.zeros(1, int) if zero is None or not len(zero) else zero
        require(len(zero) in (1, len(scale)), f"tensor {self.name} has {len(scale)} scales but {len(zero)} zero points")
        if len(scale) == 1:
            return self._parameters(scale.reshape(()), zero.reshape(()))
        # Old converters gave a depthwise bias its filter's axis.
        shape, axis = self.stored_shape, 0 if len(self.stored_shape) == 1 else table.quantized_dimension
        require(
            0 <= axis < len(shape) and shape[axis] == len(scale),
            f"tensor {self.name} has {len(scale)} scales along axis {axis} of {format_shape(shape)}",
        )
        return self._parameters(scale, np.broadcast_to(zero, scale.shape), axis)

    def _blocks(self, table: Table) -> Quantization:
        """The blocks lie along the last axis. Their scales and zero points are tensors of their own."""
        require_known(table)
        if getattr(table, "block_shape", None) is not None:
            raise UnsupportedError("quantisation in blocks of several axes")
        size, full = table.block_size, self.stored_shape
        require(full and size > 0 and full[-1] % size == 0, f"blocks of {size} do not divide tensor {self.name}")
        shape = (*full[:-1], full[-1] // size)

        def per_block(index: int) -> Array:
            values = self._sibling(index).weights()
            require(values.size == math.prod(shape), f"tensor {self.name} needs a scale and a zero for each block")
            return values.load().reshape(shape)

        zero = per_block(table.zero_points) if table.zero_points >= 0 else np.zeros(shape, self.dtype)
        return self._parameters(per_block(table.scales), zero, len(shape) - 1, size)

    def _parameters(self, scale: Array, zero: Array, axis: int | None = None, block: int | None = None) -> Quantization:
        low, high = integer_range(self.dtype, self.bits)
        require(np.isfinite(scale).all(), f"tensor {self.name} has a scale that is not finite")
        require(block or (scale >= 0).all(), f"tensor {self.name} has a negative scale")
        require(((low <= zero) & (zero <= high)).all(), f"tensor {self.name} has a zero point outside its type's range")
        return Quantization(scale.astype(FLOAT32), zero.astype(self.dtype), axis, block, self.bits)

    @property
    def has_data(self) -> bool:
        if getattr(self.table, "external_buffer", 0):
            raise UnsupportedError("weights in an external buffer")
        is_empty = 0 in self.stored_shape or self.table.sparsity is not None
        return is_empty or len(self._buffers[self.table.buffer]) > 0

    def constant(self) -> Value:
        is_shared = self.table.sparsity is None
        key = (self.table.buffer, self.kind, self.stored_shape, self.quant) if is_shared else self
        if key not in self._buffers.constants:
            weights = self.weights()
            type = TensorType(weights.dtype, weights.shape, self.quant)
            self._buffers.constants[key] = Value(type, self.table.name or None, weights)
        return self._buffers.constants[key]

    def weights(self) -> Weights:
        require_known(self.table)
        if (compression := getattr(self.table, "compression_type", "NONE")) != "NONE":
            raise UnsupportedError(f"weights with {compression} compression")
        shape = self.stored_shape
        if self.table.sparsity is None:
            dtype, decode = self._elements(math.prod(shape))
            return Weights(shape, dtype, lambda: decode().reshape(shape))
        layout = SparseLayout(self.name, shape, self.table.sparsity)
        dtype, decode = self._elements(layout.stored_count)
        return Weights(shape, dtype, lambda: layout.densify(decode()))

    def _elements(self, count: int) -> tuple[DType, Callable[[], Array]]:
        kind = self.kind
        bits = self.bits
        data = self._buffers[self.table.buffer]
        dtype = np.dtype(np.uint16) if kind == "BFLOAT16" else self.dtype
        needed = packed_size(count, bits or 8 * dtype.itemsize)
        require(
            needed <= len(data) <= needed + -needed % _ALIGNMENT,
            f"tensor {self.name} is {kind.lower()}{format_shape(self.stored_shape)}, which takes {needed} bytes, "
            f"but its buffer holds {len(data)}",
        )
        data = data[:needed]
        if bits is not None:
            return dtype, lambda: unpack_low_first_as(dtype, data, bits, count)
        if kind == "BFLOAT16":
            return FLOAT32, lambda: (data.view(dtype).astype(np.uint32) << 16).view(FLOAT32)
        return dtype, lambda: data != 0 if kind == "BOOL" else data.view(dtype)
