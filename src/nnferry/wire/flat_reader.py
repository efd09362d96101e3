"""A lazy FlatBuffers reader that checks every offset, so damage is always an InvalidModelError.

    shelf = read_root(SCHEMA, map_file(path))
    shelf.depth                  # a scalar, or its default
    shelf.name                   # str; an absent string, table or vector is None
    shelf.item_type, shelf.item  # a union: "Book" and its table, or "NONE" and None
    book = shelf.spares[0]       # vectors of tables are lazy sequences
    book.cover                   # "BLUE"; an UnknownEnum (a str) when the schema has no name for it
    book.scan                    # a NumPy view of the file; vectors of strings or enums are lists

    type_name(book)              # "Book"
    has(book, "cover")           # stored in the file, even if equal to the default
    present_fields(book)         # ["cover", "title"]
    unknown_slots(book)          # slots from a newer schema; require_known(book) refuses them
    to_tree(shelf)               # dicts and lists, in the form that flat_writer takes

Tables have no methods, so that any field name is free.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from struct import Struct, unpack_from
from typing import Any, overload

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.wire.flat_schema import MAX_DEPTH, MAX_TABLES, Field, Schema, TableType, UnknownEnum

_U16 = Struct("<H").unpack_from
_U32 = Struct("<I").unpack_from
_I32 = Struct("<i").unpack_from

# Offsets may share a target, so a small file can describe a huge tree. This much growth is allowed.
_SHARING_ALLOWANCE = 16 << 20


class Table:
    """A table in a file. Each field is decoded on first access."""

    def __init__(self, data: memoryview, position: int, table_type: TableType) -> None:
        vtable = position - _I32(data, position)[0]
        if not 0 <= vtable <= len(data) - 4:
            raise _damaged(table_type.name, "has its vtable outside the file")
        (vtable_size,) = _U16(data, vtable)
        if vtable_size < 4 or vtable_size % 2 or vtable + vtable_size > len(data):
            raise _damaged(table_type.name, "has a vtable of impossible size")
        stored_slots = vtable_size // 2 - 2
        self._data = data
        self._position = position
        self._type = table_type
        self._vtable = vtable
        self._stored_slots = stored_slots
        self._offsets: tuple[int, ...] = unpack_from(f"<{min(stored_slots, table_type.slot_count)}H", data, vtable + 4)

    def __getattr__(self, name: str) -> Any:
        field = None if name.startswith("_") else self._type.fields.get(name)
        if field is None:
            raise AttributeError(name if name.startswith("_") else f"{self._type.name} has no field {name!r}")
        value = self.__dict__[name] = _read_field(self, field)
        return value

    def __repr__(self) -> str:
        return f"<{self._type.name} at byte {self._position}>"


class TableVector(Sequence[Table]):
    def __init__(self, data: memoryview, position: int, field: Field, table_type: TableType) -> None:
        self._data = data
        self._label = field.label
        self._type = table_type
        self._entries = _entries(data, position, field.label)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Table: ...
    @overload
    def __getitem__(self, index: slice) -> list[Table]: ...
    def __getitem__(self, index: int | slice) -> Table | list[Table]:
        if isinstance(index, slice):
            return [self._table_at(entry) for entry in self._entries[index]]
        return self._table_at(self._entries[index])

    def __iter__(self) -> Iterator[Table]:
        return map(self._table_at, self._entries)

    def _table_at(self, entry: int) -> Table:
        return Table(self._data, _follow(self._data, entry, self._label), self._type)


def read_root(schema: Schema, data: memoryview | bytes, root: str | None = None) -> Table:
    """The root table. The file identifier is not checked: see `has_identifier`."""
    view = memoryview(data)
    table_type = schema.table(root or schema.root)
    if len(view) < 8:
        raise _damaged(table_type.name, "is cut short")
    return Table(view, _follow(view, 0, table_type.name), table_type)


def has_identifier(schema: Schema, data: memoryview | bytes) -> bool:
    return bytes(data[4:8]) == schema.identifier


def type_name(table: Table) -> str:
    return table._type.name


def has(table: Table, name: str) -> bool:
    return _offset(table, table._type.fields[name]) != 0


def present_fields(table: Table) -> list[str]:
    return [name for name, field in table._type.fields.items() if _offset(table, field)]


def unknown_slots(table: Table) -> list[int]:
    """The slots that the file sets beyond the last one in the schema."""
    known = table._type.slot_count
    if table._stored_slots <= known:
        return []
    offsets = np.frombuffer(table._data, "<u2", table._stored_slots - known, table._vtable + 4 + 2 * known)
    return [known + int(index) for index in np.flatnonzero(offsets)]


def require_known(table: Table) -> None:
    if slots := unknown_slots(table):
        raise UnsupportedError(
            f"{table._type.name} sets field number {slots[0]}, which nnferry does not know: "
            "the file is damaged or comes from a newer version of its format"
        )


def to_tree(table: Table, *, lists: bool = False) -> dict[str, Any]:
    """The stored fields of a table and all below it. Numeric vectors stay views, unless `lists` is set."""
    return _TreeBuilder(len(table._data), lists).build(table, 1)


class _TreeBuilder:
    def __init__(self, file_size: int, lists: bool) -> None:
        self.lists = lists
        self.tables_left = min(MAX_TABLES, file_size)
        self.items_left = file_size + _SHARING_ALLOWANCE

    def build(self, table: Table, depth: int) -> dict[str, Any]:
        self.tables_left -= 1
        if depth > MAX_DEPTH:
            raise _damaged(table._type.name, f"is nested more than {MAX_DEPTH} deep")
        if self.tables_left < 0:
            raise _damaged(table._type.name, "is one of too many tables")
        require_known(table)
        tree = {}
        for name, field in table._type.fields.items():
            if field.required or _offset(table, field):
                value = _read_field(table, field)
                if value is not None:
                    tree[name] = value if field.kind == "scalar" else self._plain(field, value, depth)
        return tree

    def _plain(self, field: Field, value: Any, depth: int) -> Any:
        if isinstance(value, Table):
            return self.build(value, depth + 1)
        if isinstance(value, TableVector):
            return [self.build(item, depth + 1) for item in value]
        if isinstance(value, np.ndarray) and value.base is not None and not self.lists:
            return value
        self.items_left -= len(value) + (sum(map(len, value)) if field.kind == "strings" else 0)
        if self.items_left < 0:
            raise _damaged(field.label, "repeats far more data than the file holds")
        return value.tolist() if self.lists and isinstance(value, np.ndarray) else value


def _damaged(label: str, problem: str) -> InvalidModelError:
    return InvalidModelError(f"the file is damaged or truncated: {label} {problem}")


def _offset(table: Table, field: Field) -> int:
    offsets = table._offsets
    return offsets[field.slot] if field.slot < len(offsets) else 0


def _read_field(table: Table, field: Field) -> Any:
    offset = _offset(table, field)
    if not offset:
        if field.required:
            raise _damaged(field.label, "is missing")
        return field.default
    data, kind = table._data, field.kind
    position = table._position + offset
    if offset < 4 or position + (field.width if kind == "scalar" else 4) > len(data):
        raise _damaged(field.label, "lies outside its table")
    if kind == "scalar":
        (value,) = field.struct.unpack_from(data, position)
        return field.enum.name_of(value) if field.enum else value

    position = _follow(data, position, field.label)
    if kind == "numbers":
        return _read_numbers(data, position, field)
    if kind == "string":
        return _read_string(data, position, field.label)
    if kind == "strings":
        return _read_strings(data, position, field.label)
    schema = table._type.schema
    if kind == "tables":
        return TableVector(data, position, field, schema.table(field.type))
    if kind == "table":
        return Table(data, position, schema.table(field.type))
    member = getattr(table, f"{field.name}_type")
    if isinstance(member, UnknownEnum) or (member != "NONE" and member not in schema.tables):
        raise UnsupportedError(f"{field.label} holds {member}, which nnferry does not know")
    return None if member == "NONE" else Table(data, position, schema.table(member))


def _follow(data: memoryview, position: int, label: str) -> int:
    """The target of the offset at `position`. At least four bytes can be read there."""
    offset: int = _U32(data, position)[0]
    if offset < 4 or position + offset + 4 > len(data):
        raise _damaged(label, "points outside the file")
    return position + offset


def _length(data: memoryview, position: int, width: int, label: str) -> int:
    count: int = _U32(data, position)[0]
    if position + 4 + count * width > len(data):
        raise _damaged(label, f"claims {count} elements, which run past the end of the file")
    return count


def _entries(data: memoryview, position: int, label: str) -> range:
    """The positions of the offsets in a vector of tables or strings."""
    return range(position + 4, position + 4 + 4 * _length(data, position, 4, label), 4)


def _read_numbers(data: memoryview, position: int, field: Field) -> Any:
    count = _length(data, position, field.width, field.label)
    if field.code == "?":
        # NumPy misbehaves on booleans stored as anything but 0 or 1.
        return np.frombuffer(data, np.uint8, count, position + 4) != 0
    values = np.frombuffer(data, "<" + field.code, count, position + 4)
    return [field.enum.name_of(value) for value in values.tolist()] if field.enum else values


def _read_string(data: memoryview, position: int, label: str) -> str:
    end = position + 4 + _length(data, position, 1, label)
    if end == len(data) or data[end]:
        raise _damaged(label, "is not terminated")
    try:
        return str(data[position + 4 : end], "utf-8")
    except UnicodeDecodeError:
        raise _damaged(label, "is not UTF-8 text") from None


def _read_strings(data: memoryview, position: int, label: str) -> list[str]:
    strings = []
    characters_left = len(data) + _SHARING_ALLOWANCE
    for entry in _entries(data, position, label):
        strings.append(_read_string(data, _follow(data, entry, label), label))
        characters_left -= len(strings[-1])
        if characters_left < 0:
            raise _damaged(label, "repeats far more data than the file holds")
    return strings
