"""FlatBuffers schemas, declared as short strings and parsed one type at a time on first use.

    SCHEMA = Schema(
        root="Shelf",
        identifier=b"SHLF",
        enums={"Colour": "i8 RED GREEN BLUE=8 BLACK"},
        unions={"Item": "Book Lamp"},
        tables={
            "Shelf": "str name; f32 width depth=0.25; Item item; Book[] spares",
            "Book": "Colour cover=BLUE; -; u8[]@16 scan; str! title",
            "Lamp": "",
        },
    )
    SCHEMA.enum("Colour").numbers["BLACK"]         # 9
    SCHEMA.table("Shelf").fields["depth"].default  # 0.25

An enum is its storage type, then its names, counting up from 0 or from the last `=`. A union lists its tables,
numbered from 1. A table lists its fields in slot order, as groups of one type and the names that share it:

    bool i8 u8 i16 u16 i32 u32 i64 u64 f32 f64 str, or a declared name
    T[]     a vector; T[]@16 aligns its data to 16 bytes
    T!      a field that must be present
    -       a retired slot

A union field `item` takes two slots: `item_type`, an enum of NONE and the member names, and then `item`.
"""

from __future__ import annotations

from collections.abc import Mapping
from struct import Struct
from typing import Literal, Self

Kind = Literal["scalar", "string", "table", "union", "numbers", "strings", "tables"]

# Limits of the C++ verifier, which the runtimes apply to every file they load.
MAX_BYTES = 2**31 - 2
MAX_DEPTH = 64
MAX_TABLES = 1_000_000

_STRUCT_CODES = {
    "bool": "?", "i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "u64": "Q",
    "f32": "f", "f64": "d",
}  # fmt: skip


class UnknownEnum(str):
    """An enum value that the schema does not name. It reads like `Colour(77)` and equals no real name."""

    number: int

    @classmethod
    def of(cls, enum: str, number: int) -> Self:
        value = cls(f"{enum}({number})")
        value.number = number
        return value


class EnumType:
    def __init__(self, name: str, declaration: str) -> None:
        self.name = name
        self.storage, *words = declaration.split()
        self.numbers: dict[str, int] = {}
        number = -1
        for word in words:
            member, _, explicit = word.partition("=")
            number = int(explicit) if explicit else number + 1
            self.numbers[member] = number
        self.names = {number: member for member, number in self.numbers.items()}

    def name_of(self, number: int) -> str:
        return self.names.get(number) or UnknownEnum.of(self.name, number)


class Field:
    """One slot of a table. For a vector, `type`, `enum`, `code` and `width` describe the elements."""

    def __init__(self, schema: Schema, owner: str, slot: int, type_word: str, name_word: str) -> None:
        self.name, _, default = name_word.partition("=")
        self.label = f"{owner}.{self.name}"
        self.slot = slot
        self.required = type_word.endswith("!")
        type_word, _, alignment = type_word.removesuffix("!").partition("@")
        self.type = type_word.removesuffix("[]")
        is_vector = type_word.endswith("[]")

        is_union_tag = self.type.endswith(".tag")
        self.type = self.type.removesuffix(".tag")
        self.enum = schema.enum(self.type) if is_union_tag or self.type in schema.enums else None
        storage = self.enum.storage if self.enum else self.type
        self.code = _STRUCT_CODES.get(storage, "I")
        self.struct = Struct("<" + self.code)
        self.width = self.struct.size
        self.alignment = max(int(alignment or 4), self.width)

        self.kind: Kind
        if storage in _STRUCT_CODES:
            self.kind = "numbers" if is_vector else "scalar"
        elif storage == "str":
            self.kind = "strings" if is_vector else "string"
        elif storage in schema.tables:
            self.kind = "tables" if is_vector else "table"
        elif storage in schema.unions:
            self.kind = "union"
        else:
            raise KeyError(f"{self.label} has the undeclared type {type_word}")
        self.default = self._parse_default(default) if self.kind == "scalar" else None

    def _parse_default(self, text: str) -> bool | int | float | str:
        if self.enum:
            return self.enum.name_of(self.enum.numbers[text] if text else 0)
        if self.code == "?":
            return {"": False, "true": True}[text]
        if self.code in "fd":
            # Rounded to the storage type, so that it equals the same number read from a file.
            return float(self.struct.unpack(self.struct.pack(float(text or 0)))[0])
        return int(text or 0)


class TableType:
    def __init__(self, schema: Schema, name: str, declaration: str) -> None:
        self.schema = schema
        self.name = name
        self.fields: dict[str, Field] = {}
        self.slot_count = 0
        for group in filter(str.strip, declaration.split(";")):
            type_word, *name_words = group.split()
            if type_word == "-":
                self.slot_count += 1
            for name_word in name_words:
                if type_word in schema.unions:
                    self._add(f"{type_word}.tag", f"{name_word}_type")
                self._add(type_word, name_word)

    def _add(self, type_word: str, name_word: str) -> None:
        field = Field(self.schema, self.name, self.slot_count, type_word, name_word)
        self.fields[field.name] = field
        self.slot_count += 1


class Schema:
    def __init__(
        self,
        *,
        root: str,
        tables: Mapping[str, str],
        enums: Mapping[str, str] | None = None,
        unions: Mapping[str, str] | None = None,
        identifier: bytes = b"",
    ) -> None:
        self.root = root
        self.tables = tables
        self.enums = enums or {}
        self.unions = unions or {}
        self.identifier = identifier
        self._table_types: dict[str, TableType] = {}
        self._enum_types: dict[str, EnumType] = {}

    def table(self, name: str) -> TableType:
        if name not in self._table_types:
            self._table_types[name] = TableType(self, name, self.tables[name])
        return self._table_types[name]

    def enum(self, name: str) -> EnumType:
        """An enum, or the tags of a union."""
        if name not in self._enum_types:
            declaration = f"u8 NONE {self.unions[name]}" if name in self.unions else self.enums[name]
            self._enum_types[name] = EnumType(name, declaration)
        return self._enum_types[name]
