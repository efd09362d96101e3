"""Typed access to a node's attributes. The kinds go by the annotations that operators' functions use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.formats.tensorflow.reader.tensors import partial_shape, real_type, type_name
from nnferry.wire.proto_schema import Message

Ints: TypeAlias = "tuple[int, ...]"
Floats: TypeAlias = "tuple[float, ...]"
Strings: TypeAlias = "tuple[str, ...]"

REQUIRED: Any = object()


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def _itself(value: Any) -> Any:
    return value


# kind -> AttrValue's field, the conversion of its content, and how to call it
_SINGLE: dict[str, tuple[str, Callable[[Any], Any], str]] = {
    "int": ("i", int, "an integer"),
    "float": ("f", float, "a float"),
    "bool": ("b", bool, "a boolean"),
    "str": ("s", _text, "a string"),
    "TypeName": ("type", type_name, "a type"),
    "DType": ("type", lambda code: real_type(type_name(code)), "a type"),
    "PartialShape": ("shape", partial_shape, "a shape"),
    "TensorProto": ("tensor", _itself, "a tensor"),
    "Function": ("func", _itself, "a function"),
}
_LISTS = {"Ints": "int", "Floats": "float", "Strings": "str", "TypeNames": "TypeName"}
_LISTS |= {"Bools": "bool", "PartialShapes": "PartialShape", "Functions": "Function"}


def decode(name: str, value: Message, kind: str) -> Any:
    field, convert, description = _SINGLE[_LISTS.get(kind, kind)]
    present = value.WhichOneof("value")
    if kind not in _LISTS:
        if present != field:
            raise InvalidModelError(f"its attribute {name} must be {description}")
        return convert(getattr(value, field))
    if present not in ("list", None) or any(listed.name != field for listed, _ in value.list.ListFields()):
        raise InvalidModelError(f"its attribute {name} must be a list in which each entry is {description}")
    return tuple(map(convert, getattr(value.list, field)))


def plain_attributes(node: SourceNode) -> dict[str, Any]:
    """Each attribute by its own kind, for a custom operator. Private ones, and types named T..., are left out."""
    kinds = {field: kind for kind, (field, _, _) in _SINGLE.items() if kind != "DType"}
    list_kinds = {kind: name for name, kind in _LISTS.items()}
    attrs = {}
    for name, value in sorted(node.attrs.items()):
        is_list = (field := value.WhichOneof("value")) in ("list", None)
        field = next((listed.name for listed, _ in value.list.ListFields()), "i") if is_list else field
        if name.startswith("_") or (field == "type" and name.startswith("T")):
            continue
        if field not in ("i", "f", "b", "s", "type", "shape"):
            raise UnsupportedError(f"a custom operator whose attribute {name} holds a tensor or a function")
        attrs[name] = decode(name, value, list_kinds[kinds[field]] if is_list else kinds[field])
    return attrs


def attribute(node: SourceNode, name: str, kind: str, default: Any = REQUIRED) -> Any:
    """For the nodes that the reader handles itself; operators get theirs as keyword arguments."""
    try:
        if name in node.attrs:
            return decode(name, node.attrs[name], kind)
    except InvalidModelError as error:
        raise error.at(repr(node)) from None
    if default is REQUIRED:
        raise InvalidModelError(f"it lacks the attribute {name}").at(repr(node))
    return default
