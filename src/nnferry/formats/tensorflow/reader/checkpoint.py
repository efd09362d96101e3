"""A checkpoint bundle: an index in LevelDB's table format, and shards of raw tensors."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.tensors import as_constant, full_shape, stored_type, type_name, view_bytes
from nnferry.formats.tensorflow.schema import SCHEMA
from nnferry.ir import Array, Value, Weights, constant
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary
from nnferry.wire.proto_schema import Message
from nnferry.wire.sstable import read_table


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self._index = prefix.with_name(f"{prefix.name}.index")
        data = _map_part(self._index)
        try:
            self._entries = dict(read_table(data))
            header = self._message("BundleHeaderProto", b"")
        except InvalidModelError as error:
            raise InvalidModelError(f"{self._index} is damaged or truncated: {error}") from None
        if header.endianness:
            raise UnsupportedError(f"{self._index} was written on a big-endian machine")
        self._shard_name = f"{prefix.name}.data-{{:05}}-of-{header.num_shards:05}"
        self._shards: dict[int, memoryview] = {}

    def _message(self, name: str, key: bytes) -> Message:
        if key not in self._entries:
            raise InvalidModelError(f"{self._index} has no entry {key.decode(errors='replace')!r}")
        return parse_binary(SCHEMA, name, self._entries[key], str(self._index)).root

    def tensor(self, key: bytes, part: tuple[slice, ...] = ()) -> Value:
        """A view of a shard, unless the tensor was saved in slices."""
        entry = self._message("BundleEntryProto", key)
        name, shape = type_name(entry.dtype), full_shape(entry.shape)
        if len(part) > len(shape):
            raise InvalidModelError(f"{self._index}: a slice of {key!r} has more axes than the tensor")
        if entry.slices:
            return self._joined(key, entry, part)
        value = as_constant(self._stored(entry)[part] if part else self._stored(entry), name)
        if not isinstance(value, Value):
            raise UnsupportedError(f"variables of type {name}")
        return value

    def _stored(self, entry: Message) -> Array:
        path = self._index.with_name(self._shard_name.replace("{:05}", f"{entry.shard_id:05}"))
        if entry.shard_id not in self._shards:
            self._shards[entry.shard_id] = _map_part(path)
        shard, end = self._shards[entry.shard_id], entry.offset + entry.size
        if not 0 <= entry.offset <= end <= len(shard):
            raise InvalidModelError(f"{path} is truncated: it has {len(shard)} bytes, but a variable ends at {end}")
        content = np.frombuffer(shard[entry.offset : end], np.uint8)
        return view_bytes(content, type_name(entry.dtype), full_shape(entry.shape))

    def _joined(self, key: bytes, entry: Message, part: tuple[slice, ...]) -> Value:
        name, shape = type_name(entry.dtype), full_shape(entry.shape)
        if name == "bfloat16" or (dtype := stored_type(name)).kind == "c":
            raise UnsupportedError(f"sliced variables of type {name}")
        blank = np.broadcast_to(np.zeros((), dtype), shape)
        pieces = []
        for stored in entry.slices:
            extents = [(extent.start, extent.length if extent.HasField("length") else -1) for extent in stored.extent]
            place = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            piece = self._stored(self._message("BundleEntryProto", _slice_key(key, extents)))
            if len(place) != len(shape) or blank[place].shape != piece.shape or piece.dtype != dtype:
                raise InvalidModelError(f"{self._index}: a slice does not fit the variable {key!r}")
            pieces.append((place, piece))
        if sum(piece.size for _, piece in pieces) != blank.size:
            raise InvalidModelError(f"{self._index}: the slices of {key!r} do not cover it")

        def join() -> Array:
            whole = blank.copy()
            for place, piece in pieces:
                whole[place] = piece
            return whole[part]

        return constant(Weights(blank[part].shape, dtype, join))


def _map_part(path: Path) -> memoryview:
    if not path.exists():
        raise InvalidModelError(f"{path} is missing. It holds the model's variables: copy the whole SavedModel folder")
    return map_file(path)


def _slice_key(key: bytes, extents: list[tuple[int, int]]) -> bytes:
    """A slice's key in the index, in TensorFlow's order-preserving encoding."""

    def signed(number: int) -> bytes:
        size = max(number, ~number).bit_length() // 7 + 1
        header = ((1 << size) - 1) << 7 * size
        return ((number & (1 << 8 * size) - 1) ^ header).to_bytes(size)

    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in key)
    rank = bytes([1, len(extents) % 256]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(signed(number) for extent in extents for number in extent)
