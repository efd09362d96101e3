"""Match `forward`'s arguments, whose tuples are flattened, with the inputs that the user describes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.interface import input_names
from nnferry.formats.torch.reader.script.code import Code, type_parts
from nnferry.formats.torch.reader.values import Fields, leaves
from nnferry.support.record import Record

DEFAULT = object()  # an argument that keeps its default value


class Slot(Record):
    name: str
    kind: str  # Tensor, int, float or bool


def plan_arguments(code: Code, forward: ast.FunctionDef, given: Sequence[str]) -> dict[str, Any]:
    """Each argument as a tree whose leaves are slots. Those with a default, or optional, are there only if given."""
    parameters = forward.args.args[1:]
    fixed = {each.arg: _tree(code, each.arg, each.annotation, []) for each in parameters}
    taken = {slot.name for slot in leaves(fixed) if isinstance(slot, Slot)}
    optional = _optional_arguments(forward)
    # A list or a dict takes the inputs that are left over.
    needed = sum(isinstance(slot, Slot) for name in fixed if name not in optional for slot in leaves(fixed[name]))
    surplus = len(given) - needed
    spare = [name for name in given if name not in taken][-surplus:] if surplus > 0 else []
    trees = _trees(code, parameters, spare)
    for name, tree in trees.items():
        if tree is None and name not in optional:
            raise UnsupportedError(f"forward's argument {name} is not made of tensors and numbers, and has no default")
    own = [slot.name for slot in leaves(trees) if slot is not None]
    names = dict(zip(own, input_names(own, given, 0 if len(given) >= needed else needed), strict=True))
    planned = {name: _renamed(tree, names) for name, tree in trees.items()}
    for name, absent in optional.items():
        if not any(slot is not None and slot.name in given for slot in leaves(planned[name])):
            planned[name] = absent
    return planned


def _optional_arguments(forward: ast.FunctionDef) -> dict[str, object]:
    """The arguments that may be left out, each with what then stands for it."""
    parameters = forward.args.args[1:]
    first_default = len(parameters) - len(forward.args.defaults)
    return {
        each.arg: DEFAULT if index >= first_default else None
        for index, each in enumerate(parameters)
        if index >= first_default or type_parts(each.annotation)[0] == "Optional"
    }


def _trees(code: Code, parameters: Sequence[ast.arg], spare: list[str]) -> dict[str, Any]:
    """A list or a dict takes the spare inputs that are named after it, or else all of them."""
    trees = {}
    for each in parameters:
        named = [name for name in spare if name.startswith(f"{each.arg}_")]
        trees[each.arg] = _tree(code, each.arg, each.annotation, named or spare)
        spare[:] = [name for name in spare if name not in named]
    return trees


def _tree(code: Code, name: str, annotation: ast.expr | None, spare: list[str]) -> Any:
    kind, parts = type_parts(annotation)
    owner = code.find_class(kind) if kind.startswith("__torch__.") else None
    if kind in ("Tensor", "int", "float", "bool"):
        return Slot(name, kind)
    if kind == "Optional" and parts:
        return _tree(code, name, parts[0], spare)
    if kind == "Tuple":
        return _whole(tuple(_tree(code, f"{name}_{index}", part, spare) for index, part in enumerate(parts)))
    if owner is not None and owner.base == "NamedTuple":
        fields = Fields(_tree(code, f"{name}_{field}", part, spare) for field, part in owner.fields.items())
        fields.names = tuple(owner.fields)
        return _whole(fields)
    if kind == "List" and parts:
        width = len(list(leaves(_tree(code, name, parts[0], [])))) or 1
        count = len(spare) // width
        spare.clear()
        return _whole([_tree(code, f"{name}_{index}", parts[0], []) for index in range(max(count, 0))])
    if kind == "Dict" and [type_parts(part)[0] for part in parts] == ["str", "Tensor"]:
        entries = {key.removeprefix(f"{name}_"): Slot(key, "Tensor") for key in spare}
        spare.clear()
        return entries
    return None


def _whole(tree: Any) -> Any:
    return None if any(child is None for child in tree) else tree


def _renamed(tree: Any, names: dict[str, str]) -> Any:
    return fill(tree, lambda slot: slot._replace(name=names[slot.name]))


def fill(tree: Any, make: Any) -> Any:
    """The tree with `make(slot)` in place of each slot."""
    if isinstance(tree, dict):
        return {key: fill(child, make) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        filled = type(tree)(fill(child, make) for child in tree)
        if isinstance(tree, Fields) and isinstance(filled, Fields):
            filled.names = tree.names
        return filled
    return make(tree) if isinstance(tree, Slot) else tree
