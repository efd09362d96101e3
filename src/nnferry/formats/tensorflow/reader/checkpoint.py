"""A checkpoint bundle: an index in LevelDB's table format, and shards of raw tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.tensors import as_constant, full_shape, stored_type, type_name, view_bytes
from nnferry.formats.tensorflow.schema import SCHEMA
from nnferry.ir import Array, Value, Weights, constant
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary
from nnferry.wire.proto_scan import read_varint
from nnferry.wire.proto_schema import Message

_FOOTER_SIZE = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TRAILER_SIZE = 5  # after each block: how it is compressed, and its checksum


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self._index = prefix.with_name(f"{prefix.name}.index")
        data = _map_part(self._index)
        try:
            self._entries = dict(_table(data))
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


def _table(data: memoryview) -> Iterator[tuple[bytes, bytes]]:
    if len(data) < _FOOTER_SIZE or data[-len(_MAGIC) :] != _MAGIC:
        raise InvalidModelError("it does not end as an index does")
    footer = bytes(data[-_FOOTER_SIZE:])
    _, _, position = _handle(footer, 0)
    read_up_to = 0
    for _, handle in _records(_block(data, *_handle(footer, position)[:2])):
        offset, size, _ = _handle(handle, 0)
        if offset < read_up_to:
            raise InvalidModelError("its blocks overlap")
        read_up_to = offset + size
        yield from _records(_block(data, offset, size))


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    """A block's offset and size, and the position after them."""
    offset, position = read_varint(data, position, len(data))
    return offset, *read_varint(data, position, len(data))


def _block(data: memoryview, offset: int, size: int) -> bytes:
    stored = bytes(data[offset : offset + size + _TRAILER_SIZE])
    if len(stored) < size + _TRAILER_SIZE or _masked_crc32c(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
        raise InvalidModelError(f"the block at byte {offset} fails its checksum")
    return _unsnappy(stored[:size]) if stored[size] else stored[:size]


def _records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as a length shared with the key before, and the rest. A list of offsets ends the block."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    position, key = 0, b""
    while position < end:
        shared, position = read_varint(block, position, end)
        own, size, position = _handle(block, position)
        key, position = key[:shared] + block[position : position + own], position + own + size
        if position > end:
            raise InvalidModelError("an entry runs past its block")
        yield key, block[position - size : position]


@functools.cache
def _crc_table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _bit in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(0x82F63B78)
    return list(table.tolist())


def _masked_crc32c(data: bytes) -> int:
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[crc & 0xFF ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _unsnappy(data: bytes) -> bytes:
    """Snappy: a length, then literal runs and copies of earlier output."""
    size, position = read_varint(data, 0, len(data))
    out = bytearray()
    while position < len(data):
        tag = data[position]
        kind, length = tag & 3, (tag >> 2) + 1
        width = max(length - 60, 0) if kind == 0 else 1 << kind - 1
        number = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:
            length = number + 1 if width else length
            out += data[position : position + length]
            position += length
            continue
        if kind == 1:
            length, number = (tag >> 2 & 7) + 4, tag >> 5 << 8 | number
        if not 0 < number <= len(out):
            raise InvalidModelError("a compressed block refers to what is not there")
        start = len(out) - number
        out += (out[start : start + length] * (length // number + 1))[:length]
    if len(out) != size:
        raise InvalidModelError("a compressed block has the wrong length")
    return bytes(out)
