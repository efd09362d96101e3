"""Binary protobuf parsing that leaves large payloads in the mapped file.

    document = parse_binary(SCHEMA, "ModelProto", map_file(path), str(path))
    for tensor in document.root.graph.initializer:
        raw = document.bulk(tensor, "raw_data")       # uint8 array, a view of the file if large
        floats = document.bulk(tensor, "float_data")  # float32 array, whether packed or not
    unknown_fields(document.root.graph)               # [] or ["node[3].field 12", ...]

Read a field marked `bulk` only through `Document.bulk`: when it is large, the message holds a short reference in
its place. `HasField` and emptiness are unaffected; length and content are not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from nnferry.errors import InvalidModelError
from nnferry.wire.mapped import release_pages
from nnferry.wire.payload import Array
from nnferry.wire.proto_scan import LENGTH_DELIMITED, MAX_FIELD_NUMBER, field_header, scan_fields
from nnferry.wire.proto_schema import Message, Schema

MAX_DEPTH = 100
"""The nesting that the protobuf library allows."""

_LARGE = 2048
_RELEASE_INTERVAL = 8 << 20
_MAX_WALKED_SCALARS = 256
_ITEM_SIZES = {"bytes": 1, "float[]": 4, "double[]": 8}
_DTYPES = {FieldDescriptor.TYPE_BYTES: "u1", FieldDescriptor.TYPE_FLOAT: "<f4", FieldDescriptor.TYPE_DOUBLE: "<f8"}


class Document:
    """A parsed message, with the bytes that its bulk fields refer to."""

    def __init__(self, root: Message, data: bytes | memoryview = b"") -> None:
        self.root = root
        self._data = memoryview(data)
        # Random, so that no file can contain a reference. Hexadecimal digits survive being parsed as floats.
        self._token = os.urandom(16).hex().encode()

    def bulk(self, message: Message, field: str) -> Array:
        """A bulk field as a flat, read-only array of uint8, float32 or float64. It may be unaligned."""
        dtype = _DTYPES[message.DESCRIPTOR.fields_by_name[field].type]
        value = getattr(message, field)
        stored = value if isinstance(value, bytes) else np.array(value, dtype).tobytes()
        # A repeated field may come in several runs, of which only the large ones became references.
        first, *referring = stored.split(self._token)
        runs: list[bytes | memoryview] = [first]
        for rest in referring:
            runs += self._data[int(rest[:16], 16) : int(rest[16:32], 16)], rest[32:]
        runs = [run for run in runs if len(run)]
        return np.frombuffer(runs[0] if len(runs) == 1 else b"".join(runs), dtype)

    def reference(self, start: int, end: int) -> bytes:
        """What stands in a bulk field for `data[start:end]`."""
        return b"%s%016x%016x" % (self._token, start, end)


def parse_binary(schema: Schema, name: str, data: bytes | memoryview, source: str) -> Document:
    """Parse `data` as the message `name`. `source` says in errors what the data is, usually by its path."""
    document = Document(schema[name](), data)
    try:
        large = len(data) >= _LARGE and name in schema.routes_to_bulk
        skeleton = _Slicer(schema, document, memoryview(data)).strip(name, 0, len(data), 0) if large else data
        document.root.ParseFromString(bytes(skeleton))
    except InvalidModelError as error:
        raise InvalidModelError(f"{source} is damaged or truncated: {error}") from None
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidModelError(f"{source} is damaged or truncated: {_explain(error, name)}") from error
    return document


def _explain(error: Exception, name: str) -> str:
    complaint = str(error).lower()
    if "utf-8" in complaint:
        return "a name or other text in it is not UTF-8"
    if "depth" in complaint or "nesting" in complaint:
        return f"it nests more than {MAX_DEPTH} levels deep"
    return f"it is not a well-formed {name}"


class _Slicer:
    """Copies a message, putting references in place of its large bulk fields."""

    def __init__(self, schema: Schema, document: Document, data: memoryview) -> None:
        self._schema = schema
        self._document = document
        self._data = data
        self._released = 0

    def strip(self, name: str, start: int, end: int, depth: int) -> bytearray:
        if depth > MAX_DEPTH:
            raise InvalidModelError(f"it nests more than {MAX_DEPTH} levels deep")
        routes, bulk = self._schema.routes_to_bulk[name], self._schema.bulk_fields.get(name, {})
        stripped = bytearray()
        copied, scalars = start, 0
        for number, wire_type, field_start, body, field_end in scan_fields(self._data, start, end):
            if wire_type != LENGTH_DELIMITED:
                scalars += 1
                if scalars > _MAX_WALKED_SCALARS:
                    break  # A long unpacked list, which the library reads much faster.
            elif field_end - body >= _LARGE and (number in routes or number in bulk):
                stripped += self._data[copied:field_start]
                content = (
                    self.strip(routes[number], body, field_end, depth + 1)
                    if number in routes
                    else self._refer(bulk[number], body, field_end)
                )
                stripped += field_header(number, len(content))
                stripped += content
                copied = field_end
        stripped += self._data[copied:end]
        return stripped

    def _refer(self, kind: str, start: int, end: int) -> bytes:
        if (end - start) % _ITEM_SIZES[kind]:
            raise InvalidModelError(f"the list at byte {start} ends in the middle of a number")
        if end - self._released > _RELEASE_INTERVAL:
            release_pages()  # Reading a header maps the weights around it too.
            self._released = end
        return self._document.reference(start, end)


def unknown_fields(message: Message, *, recursive: bool = True) -> list[str]:
    """The paths of the fields that the schema does not declare, or that came with the wrong wire type.

    A field from a binary file reads `node[3].field 12`; one from a text file, `layer[3].my_param (line 40)`.
    """
    found = list(dict.fromkeys(_describe(field) for field in UnknownFieldSet(message)))
    if recursive and _holds_unknown(message):
        for place, child in _child_messages(message):
            found += [f"{place}.{path}" for path in unknown_fields(child)]
    return found


def note_unknown_field(message: Message, description: str) -> None:
    """Make `unknown_fields` list a field that has no number, such as one from a text file."""
    encoded = description.encode()
    message.MergeFromString(field_header(MAX_FIELD_NUMBER, len(encoded)) + encoded)


def _describe(field: Any) -> str:
    if field.field_number == MAX_FIELD_NUMBER and isinstance(field.data, bytes):
        return field.data.decode(errors="replace")
    return f"field {field.field_number}"


def _holds_unknown(message: Message) -> bool:
    """Searches at the library's speed, so that only the branches with something to report are walked."""
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    return bool(known.ByteSize() != message.ByteSize())


def _child_messages(message: Message) -> Iterator[tuple[str, Message]]:
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        if isinstance(value, Mapping):
            if field.message_type.fields_by_name["value"].message_type is not None:
                yield from ((f"{field.name}[{key!r}]", value[key]) for key in sorted(value))
        elif isinstance(value, Sequence):
            yield from ((f"{field.name}[{index}]", item) for index, item in enumerate(value))
        else:
            yield field.name, value
