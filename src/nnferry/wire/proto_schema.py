'''Protobuf message classes, built from a table of facts into a private descriptor pool.

    SCHEMA = Schema("demo", """
    Kind = DENSE 0, SPARSE 1
    Tensor: 1 dims int64[], 2 kind Kind =SPARSE, 3 raw bytes bulk,
        4 floats float[] packed bulk
    Value: 1 number int64 @choice, 2 tensor Tensor @choice
    Node: 1 name string, 2 attributes {string:Value}
    """)
    tensor = SCHEMA["Tensor"](dims=[2, 3])
    SCHEMA.enum("Kind")["SPARSE"]  # 1
    enum_name(tensor, "kind")      # "SPARSE"

`Name = ...` is an enum and `Name: ...` a message; an indented line continues the one above, and `#` starts a comment.
A field is its number, name and type (`T[]` repeats, `{K:V}` is a map), then any of `=DEFAULT`, `@ONEOF`, `packed`
and `bulk` (left in the file when large: see `proto_read`).

`HasField` works on every singular field. An enum that starts at 0 keeps a number it does not list; in any other enum
such a number becomes an unknown field. Maps iterate in no fixed order, so sort their keys.
'''

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes exist only at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any

_Field = descriptor_pb2.FieldDescriptorProto
_Features = descriptor_pb2.FeatureSet
_SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in _Field.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}
_BULK_TYPES = ("bytes", "float[]", "double[]")


class Schema:
    def __init__(self, package: str, table: str) -> None:
        self._package = package
        self._enums: dict[str, dict[str, int]] = {}
        self._children: dict[str, dict[int, str]] = {}
        self.bulk_fields: dict[str, dict[int, str]] = {}
        """Message name -> field number -> declared type."""

        # An edition, since neither proto2 nor proto3 offers defaults together with checked UTF-8.
        file = descriptor_pb2.FileDescriptorProto(
            name=package, package=package, syntax="editions", edition=descriptor_pb2.EDITION_2023
        )
        file.options.features.repeated_field_encoding = _Features.EXPANDED
        declarations = list(_declarations(table))
        for name, separator, items in declarations:
            if separator == "=":
                self._add_enum(file.message_type.add(name=name), items)
        for name, separator, items in declarations:
            if separator == ":":
                message = file.message_type.add(name=name)
                for number, field_name, kind, *options in items:
                    self._add_field(message, name, int(number), field_name, kind, options)
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.AddSerializedFile(file.SerializeToString())
        self._classes: dict[str, type[Message]] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> type[Message]:
        """The class of the named message."""
        with self._lock:
            pending = [name]
            while pending:
                if (each := pending.pop()) not in self._classes:
                    descriptor = self._pool.FindMessageTypeByName(f"{self._package}.{each}")
                    self._classes[each] = message_factory.GetMessageClass(descriptor)
                    # protobuf crashes if one thread uses a nested message's class while another collects it.
                    pending += self._children.get(each, {}).values()
        return self._classes[name]

    def enum(self, name: str) -> dict[str, int]:
        return dict(self._enums[name])

    @cached_property
    def routes_to_bulk(self) -> dict[str, dict[int, str]]:
        """Message name -> field number -> message name, for the fields through which a bulk field can be reached."""
        holders = set(self.bulk_fields)
        while more := {name for name, fields in self._children.items() if holders & set(fields.values())} - holders:
            holders |= more
        return {
            name: {number: child for number, child in self._children.get(name, {}).items() if child in holders}
            for name in holders
        }

    def _add_enum(self, scope: Message, items: list[list[str]]) -> None:
        # Each enum sits in a message of its own, because protobuf shares value names among sibling enums.
        values = self._enums[scope.name] = {name: int(number) for name, number in items}
        enum = scope.enum_type.add(name=scope.name)
        for name, number in values.items():
            enum.value.add(name=name, number=number)
        if enum.value[0].number != 0:
            enum.options.features.enum_type = _Features.CLOSED

    def _add_field(self, message: Message, owner: str, number: int, name: str, kind: str, options: list[str]) -> None:
        label = _Field.LABEL_REPEATED if kind.endswith(("[]", "}")) else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        element = self._add_map_entry(message, name, kind) if kind.startswith("{") else kind.removesuffix("[]")
        if element in _SCALARS:
            field.type = _SCALARS[element]
        elif element in self._enums:
            field.type = _Field.TYPE_ENUM
            field.type_name = f".{self._package}.{element}.{element}"
        else:
            field.type = _Field.TYPE_MESSAGE
            field.type_name = f".{self._package}.{element}"
            self._children.setdefault(owner, {})[number] = element
        for option in options:
            if option.startswith("="):
                field.default_value = option[1:]
            elif option.startswith("@"):
                field.oneof_index = _oneof_index(message, option[1:])
            elif option == "packed":
                field.options.features.repeated_field_encoding = _Features.PACKED
            elif option == "bulk" and kind in _BULK_TYPES:
                self.bulk_fields.setdefault(owner, {})[number] = kind
            else:
                raise ValueError(f"{owner}.{name} cannot be {option!r}")

    def _add_map_entry(self, message: Message, field_name: str, kind: str) -> str:
        entry = message.nested_type.add(name=field_name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        entry_name = f"{message.name}.{entry.name}"
        key, value = kind.strip("{}").split(":")
        self._add_field(entry, entry_name, 1, "key", key, [])
        self._add_field(entry, entry_name, 2, "value", value, [])
        return entry_name


def enum_name(message: Message, field: str) -> str:
    """The name of a singular enum field's value, or its number as text if the schema lists no such value."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(number if value is None else value.name)


def _oneof_index(message: Message, name: str) -> int:
    names = [oneof.name for oneof in message.oneof_decl]
    if name in names:
        return names.index(name)
    message.oneof_decl.add(name=name)
    return len(names)


def _declarations(table: str) -> Iterator[tuple[str, str, list[list[str]]]]:
    """Each declaration's name, its `:` or `=`, and the words of each of its items."""
    for declaration in re.split(r"\n(?=\S)", re.sub(r"#.*", "", table).strip()):
        name, separator, body = re.split(r" ?([:=])", declaration, maxsplit=1)
        yield name, separator, [item.split() for item in body.split(",") if item.strip()]
