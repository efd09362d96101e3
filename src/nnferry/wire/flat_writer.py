"""A FlatBuffers writer that lays out the tables in memory and streams the large vectors after them.

    encoded = encode(SCHEMA, {
        "name": "top",
        "depth": None,                                # None is the same as leaving the field out
        "item": ("Lamp", {}),                         # a union; or "item_type": "Lamp", "item": {}
        "spares": [{"title": "A", "cover": "RED", "scan": payload}],  # enums go by name or number
    })
    encoded.nbytes, encoded.fits                      # known before any payload is produced
    encoded.write_to(file)                            # UnsupportedError unless it fits; or encoded.to_bytes()

A numeric vector is a list, a tuple, an array (flattened, and converted if its values fit), or the raw little-endian
content as bytes, a memoryview or a Payload. Arrays of int8 and uint8 are interchangeable. `[]` writes an empty vector.
One Payload given for several vectors is stored once.

Every scalar given is stored, even at its default, so the size never depends on a scalar's value: encode once with
placeholder offsets to learn `nbytes`, then again with the real ones.

A tree that does not match the schema raises TreeError; a number too large for its field, UnsupportedError.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.wire.flat_schema import MAX_BYTES, MAX_DEPTH, MAX_TABLES, Field, Schema, TableType, UnknownEnum
from nnferry.wire.mapped import release_pages
from nnferry.wire.payload import Array, Payload

_U32 = struct.Struct("<I")
_set_u32 = _U32.pack_into
_PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")  # by length modulo 4

_STREAM_FROM_BYTES = 1024
_CHUNK_BYTES = 8 << 20


class TreeError(ValueError):
    """The tree does not match the schema."""


class _Streamed(NamedTuple):
    referrer: int
    field: Field
    content: Payload


class Encoded:
    """A laid-out FlatBuffer. It is itself a Payload."""

    def __init__(self, head: bytearray, streamed: list[_Streamed], alignment: int) -> None:
        self._head = head
        self._placed: list[tuple[int, _Streamed]] = []
        self._links: list[tuple[int, int]] = []
        positions: dict[tuple[int, int, int], int] = {}
        end = len(head)
        for vector in streamed:
            key = (id(vector.content), vector.field.width, vector.field.alignment)
            if key not in positions:
                positions[key] = position = end + -(end + 4) % max(alignment, vector.field.alignment)
                self._placed.append((position, vector))
                end = position + 4 + vector.content.nbytes
            self._links.append((vector.referrer, positions[key]))
        self._nbytes = end + -end % 4

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def fits(self) -> bool:
        return self._nbytes <= MAX_BYTES

    def write_to(self, file: BinaryIO) -> None:
        if not self.fits:
            raise UnsupportedError(f"the model needs {self._nbytes:,} bytes, and a FlatBuffer holds less than 2 GiB")
        for referrer, position in self._links:
            _set_u32(self._head, referrer, position - referrer)
        start = file.tell() if file.seekable() else None
        file.write(self._head)
        end = len(self._head)
        for position, (_, field, content) in self._placed:
            file.write(bytes(position - end) + _U32.pack(content.nbytes // field.width))
            content.write_to(file)
            end = position + 4 + content.nbytes
        file.write(bytes(self._nbytes - end))
        if start is not None and file.tell() - start != self._nbytes:
            raise TreeError("a payload wrote a different number of bytes than it announced")

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        self.write_to(file)
        return file.getvalue()


def encode(schema: Schema, tree: Mapping[str, Any], *, root: str | None = None, alignment: int = 16) -> Encoded:
    """Lay out a file, with the schema's identifier. `alignment` applies to the data of streamed vectors."""
    encoder = _Encoder(schema)
    _set_u32(encoder.head, 0, encoder.add_table(schema.table(root or schema.root), tree, 1))
    if encoder.table_count > MAX_TABLES:
        raise UnsupportedError(f"the model needs {encoder.table_count:,} tables; runtimes load at most {MAX_TABLES:,}")
    return Encoded(encoder.head, encoder.streamed, alignment)


class _Layout:
    """Where the fields go in every table of one type that sets the same fields."""

    def __init__(self, table_type: TableType, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in table_type.fields:
                raise TreeError(f"{table_type.name} has no field {name!r}")
        present = set(names)
        for field in table_type.fields.values():
            if field.required and field.name not in present:
                raise TreeError(f"{field.label} is required")
            if field.kind == "union" and field.name in present:
                present.add(f"{field.name}_type")

        # Widest first, so that aligning the first field aligns them all.
        fields = sorted((table_type.fields[name] for name in present), key=lambda f: (-_inline_width(f), f.slot))
        offsets = [0] * (max((field.slot for field in fields), default=-1) + 1)
        size, codes = 4, "<i"
        for field in fields:
            offsets[field.slot] = size
            size += _inline_width(field)
            codes += field.code if field.kind == "scalar" else "4x"
        self.scalars = [field for field in fields if field.kind == "scalar"]
        self.children = [(field, offsets[field.slot]) for field in fields if field.kind != "scalar"]
        self.unions = [field for field in fields if field.kind == "union"]
        self.has_wide_fields = any(field.width == 8 for field in self.scalars)
        self.pack = struct.Struct(f"{codes}{-size % 4}x").pack
        self.vtable = struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, size, *offsets)
        self.vtable_position = 0


class _Encoder:
    """Appends each object before the ones it refers to. The head's length stays a multiple of four."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.head = bytearray(4) + schema.identifier
        self.streamed: list[_Streamed] = []
        self.table_count = 0
        self._layouts: dict[tuple[TableType, tuple[str, ...]], _Layout] = {}
        self._vtables: dict[bytes, int] = {}

    def add_table(self, table_type: TableType, tree: Any, depth: int) -> int:
        if type(tree) is not dict and not isinstance(tree, Mapping):
            raise TreeError(f"{table_type.name} must be a mapping, not {type(tree).__name__}")
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"{table_type.name} is nested more than {MAX_DEPTH} deep, which runtimes refuse")
        self.table_count += 1
        values = {name: value for name, value in tree.items() if value is not None}
        key = (table_type, tuple(values))
        layout = self._layouts.get(key) or self._add_layout(*key)
        for field in layout.unions:
            if type(values[field.name]) is tuple:
                values[f"{field.name}_type"], values[field.name] = values[field.name]
            elif f"{field.name}_type" not in values:
                raise TreeError(f"{field.label} is a union and needs {field.name}_type")

        head = self.head
        if layout.has_wide_fields and len(head) % 8 == 0:
            head += bytes(4)
        position = len(head)
        scalars = [_enum_number(f, values[f.name]) if f.enum else values[f.name] for f in layout.scalars]
        try:
            head += layout.pack(position - layout.vtable_position, *scalars)
        except (struct.error, OverflowError):
            for field, value in zip(layout.scalars, scalars, strict=True):
                _check_number(field, value)
            raise
        for field, offset in layout.children:
            value = values[field.name]
            kind = field.kind
            referrer = position + offset
            if kind == "numbers":
                self._add_numbers(field, value, referrer)
                continue
            if kind == "string":
                target = self._add_string(field, value)
            elif kind == "table":
                target = self.add_table(self.schema.table(field.type), value, depth + 1)
            elif kind == "union":
                target = self.add_table(self._member(field, values[f"{field.name}_type"]), value, depth + 1)
            else:
                target = self._add_references(field, value, depth + 1)
            _set_u32(head, referrer, target - referrer)
        return position

    def _add_layout(self, table_type: TableType, names: tuple[str, ...]) -> _Layout:
        layout = self._layouts[table_type, names] = _Layout(table_type, names)
        if layout.vtable not in self._vtables:
            self._vtables[layout.vtable] = len(self.head)
            self.head += layout.vtable + _PADDING[len(layout.vtable) % 4]
        layout.vtable_position = self._vtables[layout.vtable]
        return layout

    def _member(self, field: Field, tag: str | int) -> TableType:
        members = self.schema.enum(field.type)
        name = tag if isinstance(tag, str) else members.name_of(tag)
        if name not in members.numbers or name not in self.schema.tables:
            raise TreeError(f"{field.label} cannot hold a table of type {name}")
        return self.schema.table(name)

    def _add_string(self, field: Field, text: Any) -> int:
        if not isinstance(text, str):
            raise TreeError(f"{field.label} takes text, not {type(text).__name__}")
        try:
            raw = text.encode()
        except UnicodeEncodeError:
            raise UnsupportedError(f"{field.label} cannot hold {text!r}, which is not valid Unicode") from None
        position = len(self.head)
        self.head += _U32.pack(len(raw)) + raw + bytes(4 - len(raw) % 4)
        return position

    def _add_references(self, field: Field, items: Any, depth: int) -> int:
        if not isinstance(items, list | tuple):
            raise TreeError(f"{field.label} takes a list, not {type(items).__name__}")
        head = self.head
        position = entry = len(head)
        head += _U32.pack(len(items)) + bytes(4 * len(items))
        table_type = self.schema.table(field.type) if field.kind == "tables" else None
        for item in items:
            entry += 4
            target = self.add_table(table_type, item, depth) if table_type else self._add_string(field, item)
            _set_u32(head, entry, target - entry)
        return position

    def _add_numbers(self, field: Field, value: Any, referrer: int) -> None:
        if isinstance(value, (list, tuple)):
            raw = _pack_numbers(field, value)
        else:
            content = _as_payload(field, value)
            if content.nbytes % field.width:
                raise TreeError(f"{field.label} has {field.width}-byte elements, but was given {content.nbytes} bytes")
            if not isinstance(content, _ArrayPayload) or content.nbytes >= _STREAM_FROM_BYTES:
                self.streamed.append(_Streamed(referrer, field, content))
                return
            raw = content.array.astype(content.dtype, copy=False).tobytes()
        head = self.head
        if field.alignment > 4:
            head += bytes(-(len(head) + 4) % field.alignment)
        _set_u32(head, referrer, len(head) - referrer)
        head += _U32.pack(len(raw) // field.width) + raw + _PADDING[len(raw) % 4]


class _ArrayPayload:
    def __init__(self, array: Array, dtype: np.dtype[Any]) -> None:
        self.array = array
        self.dtype = dtype
        self.nbytes = array.size * dtype.itemsize

    def write_to(self, file: BinaryIO) -> None:
        flat = self.array.reshape(-1)
        step = _CHUNK_BYTES // self.dtype.itemsize
        for start in range(0, flat.size, step):
            file.write(np.ascontiguousarray(flat[start : start + step], self.dtype).data)
            if self.nbytes > _CHUNK_BYTES // 8:
                release_pages()


def _inline_width(field: Field) -> int:
    return field.width if field.kind == "scalar" else 4


def _enum_number(field: Field, value: Any) -> Any:
    if not isinstance(value, str) or field.enum is None:
        return value
    number = field.enum.numbers.get(value)
    if number is not None:
        return number
    if isinstance(value, UnknownEnum):
        return value.number
    raise TreeError(f"{field.label}: {field.enum.name} has no value {value!r}")


def _check_number(field: Field, value: Any) -> None:
    try:
        field.struct.pack(value)
    except (struct.error, OverflowError):
        if isinstance(value, int | np.integer) or (field.code in "fd" and isinstance(value, float | np.floating)):
            raise UnsupportedError(f"{value} is out of range for {field.label} ({field.type})") from None
        raise TreeError(f"{field.label} takes {field.type}, not {type(value).__name__}") from None


def _pack_numbers(field: Field, values: list[Any] | tuple[Any, ...]) -> bytes:
    if field.enum:
        values = [_enum_number(field, value) for value in values]
    try:
        return struct.pack(f"<{len(values)}{field.code}", *values)
    except (struct.error, OverflowError):
        for value in values:
            _check_number(field, value)
        raise


def _as_payload(field: Field, value: Any) -> Payload:
    if isinstance(value, bytes | bytearray | memoryview):
        return _ArrayPayload(np.frombuffer(value, np.uint8), np.dtype(np.uint8))
    if isinstance(value, np.ndarray):
        dtype = np.dtype("<" + field.code)
        if value.dtype != dtype and value.size:
            _check_conversion(field, value, dtype)
        return _ArrayPayload(value, dtype)
    if not hasattr(value, "write_to"):  # isinstance on a Protocol is far slower
        raise TreeError(f"{field.label} takes a vector of {field.type}, not {type(value).__name__}")
    payload: Payload = value
    return payload


def _check_conversion(field: Field, array: Array, dtype: np.dtype[Any]) -> None:
    if array.dtype.kind not in {"b": "b", "f": "biuf"}.get(dtype.kind, "biu"):
        raise TreeError(f"{field.label} takes {field.type}, not an array of {array.dtype}")
    if not np.can_cast(array.dtype, dtype) and not array.itemsize == dtype.itemsize == 1:
        finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
        _check_number(field, finite.min(initial=0).item())
        _check_number(field, finite.max(initial=0).item())
