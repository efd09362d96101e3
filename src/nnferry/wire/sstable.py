"""Read a sorted table in LevelDB's format: checksummed blocks of keys and values, which Snappy may compress."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.wire.proto_scan import read_varint

_FOOTER_SIZE = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TRAILER_SIZE = 5  # after each block: how it is compressed, and its checksum


def read_table(data: memoryview) -> Iterator[tuple[bytes, bytes]]:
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
