"""Send an operator call to the built-in table or to the interpreter, with its meaning in the file's version."""

from __future__ import annotations

import ast
from typing import Any

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.torch.reader.interpreter import Interpreter, qualified
from nnferry.formats.torch.reader.overloads import no_overload
from nnferry.formats.torch.reader.script import comparisons, containers, primitives  # noqa: F401  (they fill the table)
from nnferry.formats.torch.reader.script.code import type_parts
from nnferry.formats.torch.reader.script.strings import formatted
from nnferry.formats.torch.reader.script.table import builtin
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.tensors import TYPE_NAMES
from nnferry.formats.torch.reader.values import DynamicList, EnumMember, Instance, Number, Poison, Tensor, poison_in
from nnferry.ir import Sym, Value

# What an inference run on the CPU answers.
_FACTS = {
    **dict.fromkeys(("is_grad_enabled", "requires_grad", "is_autocast_enabled", "is_autocast_cpu_enabled"), False),
    **{f"is_{kind}": False for kind in ("cuda", "nested", "sparse", "mkldnn", "meta", "mps", "xpu")},
    **dict.fromkeys(("is_scripting", "is_cpu"), True),
    "has_torch_function": False,
    "layout": 0,
}
_STEPS_REQUIRED = {"linspace": 8, "logspace": 9}  # from this version of the file on
_CHANGING = ("append", "extend", "add_", "_set_item", "insert", "pop", "Delete", "clear", "reverse", "update", "sort")
_GIVING_OLD_ITEMS = ("__getitem__", "select", "TupleIndex", "get", "pop", "Delete", "wait", "append", "add_")


def apply_operator(interpreter: Interpreter, name: str, args: list[Any], kwargs: dict[str, Any], version: int) -> Any:
    if name in _FACTS:
        return _FACTS[name]
    if name in ("format", "percentFormat", "str") and args:
        return formatted(*(["{}", *args] if name == "str" else args))
    if name in builtin:
        if name != "RaiseException" and (poison := _unreadable(args)) is not None:
            if name in _CHANGING and isinstance(args[0], list):
                interpreter.heap.put(args[0], None, poison)
            return poison
        if (found := builtin.match(name, args, kwargs)) is not None:
            overload, arguments = found
            return _apply_builtin(interpreter, name, overload.function, arguments)
        if name not in aten and (poison := poison_in([item for item in args if isinstance(item, Poison)])):
            return poison
    if name in _CHANGING and args and isinstance(args[0], list | dict):
        interpreter.known(interpreter.refuse(f"{qualified(name)}: {no_overload(args, kwargs)}"))
    return interpreter.call(name, args, _upgraded(interpreter, name, args, kwargs, version))


def _apply_builtin(interpreter: Interpreter, name: str, function: Any, arguments: dict[str, Any]) -> Any:
    try:
        result = function(interpreter, **arguments)
    except LimitError:
        raise
    except UnsupportedError as error:
        refused = interpreter.refuse(f"{qualified(name)}: {error}")
        return interpreter.known(refused) if name in _CHANGING else refused
    is_old = name in _GIVING_OLD_ITEMS or any(result is argument for argument in arguments.values())
    return result if is_old else interpreter.heap.new(result)


def _unreadable(args: list[Any]) -> Poison | None:
    """A list or a dict whose very length depends on something that could not be read."""
    for item in args:
        if isinstance(item, list) and len(item) == 1 and isinstance(item[0], Poison):
            return item[0]
        if isinstance(item, dict):
            for entry in item.values():
                if isinstance(entry, Poison):
                    return entry
    return None


def _upgraded(
    interpreter: Interpreter, name: str, args: list[Any], kwargs: dict[str, Any], version: int
) -> dict[str, Any]:
    """The keywords that give an operator from an old file its old meaning. `args` may be changed in place."""
    if name in ("div", "div_") and version < 4 and "rounding_mode" not in kwargs:
        contents = interpreter.read(args)
        whole = all(_number_type(x) in ("int", "bool") or (isinstance(x, Value) and not x.is_float) for x in contents)
        if whole and any(isinstance(x, Value) for x in contents):
            return kwargs | {"rounding_mode": "trunc"}
    if name == "full" and version < 5 and kwargs.get("dtype") is None:
        return kwargs | {"dtype": TYPE_NAMES.index("float32")}
    if version < _STEPS_REQUIRED.get(name, 0) and args[2:3] in ([], [None]):
        args[2:3] = [100]
    return kwargs


def _number_type(item: Any) -> str | None:
    if isinstance(item, Number):
        return {"b": "bool", "i": "int", "f": "float"}.get(item.value.dtype.kind)
    return {bool: "bool", int: "int", Sym: "int", float: "float"}.get(type(item))


def is_instance(item: Any, annotation: ast.expr) -> bool:
    name, parts = type_parts(annotation)
    if isinstance(annotation, ast.Tuple) or name == "Union":
        choices = annotation.elts if isinstance(annotation, ast.Tuple) else parts
        return any(is_instance(item, each) for each in choices)
    match name, parts:
        case "Optional", [inner]:
            return item is None or is_instance(item, inner)
        case "List", [inner]:
            first = item[:1] if isinstance(item, list) else None
            return first is not None and all(isinstance(x, DynamicList) or is_instance(x, inner) for x in first)
        case "Tuple", _:
            return isinstance(item, tuple) and len(item) == len(parts) and all(map(is_instance, item, parts))
        case "Dict", [key, inner]:
            return isinstance(item, dict) and all(
                is_instance(k, key) and is_instance(v, inner) for k, v in item.items()
            )
        case "bool" | "int" | "float", _:
            return _number_type(item) == name
    if isinstance(item, Instance | EnumMember):
        return item.class_name == name
    plain: dict[str, type] = {"Tensor": Tensor, "str": str, "NoneType": type(None), "list": list, "tuple": tuple}
    if name in plain:
        return isinstance(item, plain[name])
    if name.startswith("__torch__.") and not isinstance(item, tuple):
        return False
    raise UnsupportedError(f"isinstance with the type {name} is not supported")
