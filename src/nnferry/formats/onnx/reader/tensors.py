"""Stored tensors in every encoding, as constants that leave their data in the mapped file."""

from __future__ import annotations

import functools
import math
from pathlib import Path, PureWindowsPath

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx.reader.elements import NarrowType, element_type
from nnferry.formats.onnx.reader.values import Narrow, Tensor, stored_value, type_of, typed_as
from nnferry.ir import BOOL, FLOAT32, FLOAT64, UINT8, Array, DType, TensorType, Weights, constant, require
from nnferry.wire.bits import unpack_low_first
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import Document
from nnferry.wire.proto_schema import Message

MAX_SPARSE_BYTES = 1 << 30  # once dense; nothing in the file vouches for a sparse tensor's shape

_EXTERNAL = 1
_LIST_FIELDS = {"int64": "int64_data", "uint32": "uint64_data", "uint64": "uint64_data"}


class TensorStore:
    def __init__(self, document: Document, path: Path) -> None:
        self._document = document
        self._path = path
        self._files: dict[str, Array] = {}

    @property
    def side_files(self) -> list[str]:
        return sorted(self._files)

    def read(self, proto: Message) -> Tensor:
        """From a TensorProto or a SparseTensorProto."""
        is_sparse = proto.DESCRIPTOR.name == "SparseTensorProto"
        name = proto.values.name if is_sparse else proto.name
        try:
            return self._sparse(proto) if is_sparse else self._dense(proto)
        except InvalidModelError as error:
            raise InvalidModelError(f"tensor {name or '(unnamed)'}: {error}") from None

    def _dense(self, proto: Message) -> Tensor:
        element, shape = element_type(proto.data_type), _checked_shape(proto)
        if proto.HasField("segment"):
            raise UnsupportedError("tensors stored in segments are not supported")
        count = math.prod(shape)
        bits = element.bits if isinstance(element, NarrowType) else 8 * element.itemsize
        needed = (count * bits + 7) // 8
        data = self._external(proto, needed) if proto.data_location == _EXTERNAL else self._internal(proto, element)
        if len(data) != needed:
            raise InvalidModelError(f"{element.name}{list(shape)} needs {needed} bytes, but {len(data)} are stored")
        if isinstance(element, NarrowType):
            weights = Weights(
                shape, element.storage_type, lambda: element.values[unpack_low_first(data, bits, count)].reshape(shape)
            )
            return Narrow(constant(weights), element)
        return constant((data != 0 if element == BOOL else data.view(_little_endian(element))).reshape(shape))

    def _internal(self, proto: Message, element: DType | NarrowType) -> Array:
        """The bytes that `raw_data` would hold, whichever field the numbers are in."""
        if proto.HasField("raw_data") and len(raw := self._document.bulk(proto, "raw_data")):
            return raw
        if isinstance(element, NarrowType):
            codes = np.array(proto.int32_data, np.int64).astype("<u2" if element.bits == 16 else UINT8)
            if element.bits == 6:  # listed one to an entry, where narrower codes are listed already packed
                stream = np.unpackbits(codes[:, None], axis=1, count=element.bits, bitorder="little")
                codes = np.packbits(stream, bitorder="little")
            return codes.view(UINT8)
        if element in (FLOAT32, FLOAT64):
            return self._document.bulk(proto, "float_data" if element == FLOAT32 else "double_data").view(UINT8)
        field = _LIST_FIELDS.get(element.name, "int32_data")
        numbers = np.array(getattr(proto, field), np.uint64 if field == "uint64_data" else np.int64)
        return numbers.astype(f"<u{element.itemsize}").view(UINT8)

    def _external(self, proto: Message, needed: int) -> Array:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        offset, length = _byte_count(entries.get("offset") or "0"), _byte_count(entries.get("length") or str(needed))
        if location not in self._files:
            self._files[location] = np.frombuffer(map_file(self._inside_folder(location)), UINT8)
        data, length = self._files[location], length or needed
        require(
            offset + length <= len(data),
            f"its data ends at byte {offset + length} of {location}, which has only {len(data)} bytes",
        )
        return data[offset : offset + length]

    def _inside_folder(self, location: str) -> Path:
        require(location and "\0" not in location, "its external data names no file")
        outside = f"its external data {location} is outside the model's folder; copy the file beside the model"
        spelled = PureWindowsPath(location)  # knows both separators, and drives
        require(not spelled.anchor and ".." not in spelled.parts, outside)
        try:
            folder = self._path.parent.resolve()
            path = (folder / location).resolve()
            require(path.is_relative_to(folder) or path.parent == blobs_folder(self._path), outside)
            path.stat()
        except (OSError, RuntimeError):  # a loop of links is a RuntimeError before Python 3.13
            raise InvalidModelError(
                f"its external data {location} cannot be opened; the file must be beside the model"
            ) from None
        return path

    def _sparse(self, proto: Message) -> Tensor:
        shape, stored = _checked_shape(proto), self._dense(proto.values)
        values, count = stored_value(stored).array(), math.prod(shape)
        if count * values.itemsize > MAX_SPARSE_BYTES:
            raise UnsupportedError(f"a sparse tensor of shape {list(shape)} is over {MAX_SPARSE_BYTES >> 30} GiB dense")
        indices = stored_value(self._dense(proto.indices)).array() if values.size else np.zeros(0, np.int64)
        fits = values.ndim == 1 and indices.shape in (values.shape, (*values.shape, len(shape)))
        require(fits and indices.dtype.kind == "i", f"indices {list(indices.shape)} do not match its values")
        limits = count if indices.ndim == 1 else np.array(shape)
        require(((indices >= 0) & (indices < limits)).all(), f"an index is outside its shape {list(shape)}")

        def densify() -> Array:
            dense = np.zeros(shape, values.dtype)
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            elif values.size:
                dense[tuple(indices.T)] = values if shape else values[-1]
            return dense

        return typed_as(constant(Weights(shape, values.dtype, densify)), type_of(stored))


def _checked_shape(proto: Message) -> tuple[int, ...]:
    shape = tuple(proto.dims)
    TensorType(FLOAT32, shape).check_limits()
    return shape


def _byte_count(text: str) -> int:
    require(text.isascii() and text.isdigit() and len(text) < 20, f"{text!r} is not an offset or length")
    return int(text)


@functools.cache
def _little_endian(dtype: DType) -> DType:
    """On most machines that is the type itself, which then compares by identity."""
    return dtype if dtype == dtype.newbyteorder("<") else dtype.newbyteorder("<")


def blobs_folder(model: Path) -> Path | None:
    """In Hugging Face's cache, each of a model's files is a link into one such folder."""
    folder = model.resolve().parent
    return folder if model.is_symlink() and folder.name == "blobs" else None
