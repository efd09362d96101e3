"""Protobuf's binary framing, without a schema and without the library.

for number, wire_type, start, body, end in scan_fields(data, 0, len(data)):
    if wire_type == LENGTH_DELIMITED:
        content = data[body:end]  # data[start:body] is the tag and the length
"""

from __future__ import annotations

from collections.abc import Iterator

from nnferry.errors import InvalidModelError

VARINT = 0
FIXED64 = 1
LENGTH_DELIMITED = 2
FIXED32 = 5
MAX_FIELD_NUMBER = 2**29 - 1


def scan_fields(data: bytes | memoryview, position: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """The fields of the message at `data[position:end]`: number, wire type, and offsets of start, body and end."""
    while position < end:
        start = position
        tag, body = read_varint(data, position, end)
        number, wire_type = tag >> 3, tag & 7
        if not 0 < number <= MAX_FIELD_NUMBER or wire_type not in (LENGTH_DELIMITED, VARINT, FIXED32, FIXED64):
            raise InvalidModelError(f"byte {start} does not start a field")
        if wire_type == LENGTH_DELIMITED:
            size, body = read_varint(data, body, end)
            position = body + size
        elif wire_type == VARINT:
            position = read_varint(data, body, end)[1]
        else:
            position = body + (4 if wire_type == FIXED32 else 8)
        if position > end:
            raise InvalidModelError(f"the field at byte {start} needs {position - body} bytes, but {end - body} remain")
        yield number, wire_type, start, body, position


def read_varint(data: bytes | memoryview, position: int, end: int) -> tuple[int, int]:
    """The unsigned number at `position`, and the offset after it."""
    start = position
    value = shift = 0
    while position < end and shift < 70:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise InvalidModelError(f"the number at byte {start} does not end")


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field_header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a length-delimited field."""
    return encode_varint(number << 3 | LENGTH_DELIMITED) + encode_varint(size)
