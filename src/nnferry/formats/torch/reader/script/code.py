"""The classes and functions in an archive's source files, as syntax trees."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from dataclasses import dataclass, field

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.wire.zip import Archive

MAX_SOURCE_BYTES = 16 << 20
# TorchScript allows attributes whose names Python reserves.
_RESERVED = re.compile(rf"""("(?:[^"\\\n]|\\.)*")|(?<=[\w)]\.)({"|".join(keyword.kwlist)})\b""")
_RESERVED_FIELD = re.compile(rf"^(  )({'|'.join(keyword.kwlist)})(?= : )", re.MULTILINE)
ESCAPE = "__reserved_"


@dataclass(eq=False, repr=False)
class Class:
    name: str
    base: str
    methods: dict[str, ast.FunctionDef] = field(default_factory=dict)
    constants: dict[str, ast.expr] = field(default_factory=dict)
    fields: dict[str, ast.expr] = field(default_factory=dict)  # with their types


def dotted(node: ast.expr) -> str | None:
    """The text of `a.b.c`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


class Code:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._files: dict[str, dict[str, Class | ast.FunctionDef]] = {}

    def find(self, name: str) -> Class | ast.FunctionDef | None:
        module, _, member = name.rpartition(".")
        if module not in self._files:
            path = f"code/{module.replace('.', '/')}.py"
            self._files[module] = self._parse(module, path) if path in self._archive else {}
        return self._files[module].get(member)

    def find_class(self, name: str) -> Class | None:
        found = self.find(name)
        return found if isinstance(found, Class) else None

    def _parse(self, module: str, path: str) -> dict[str, Class | ast.FunctionDef]:
        source = self._archive.read(path, MAX_SOURCE_BYTES).decode(errors="replace")
        tree = _syntax(source)
        if tree is None:
            source = _RESERVED.sub(lambda found: found[1] or ESCAPE + found[2], source)
            tree = _syntax(_RESERVED_FIELD.sub(rf"\1{ESCAPE}\2", source))
        if tree is None:
            raise self._archive.damaged(f"{path} is not valid TorchScript")
        members: dict[str, Class | ast.FunctionDef] = {}
        for statement in tree.body:
            if isinstance(statement, ast.FunctionDef):
                members[statement.name] = statement
            elif isinstance(statement, ast.ClassDef):
                members[statement.name] = _class(f"{module}.{statement.name}", statement)
        return members


def _syntax(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, MemoryError):
        return None


def _class(name: str, definition: ast.ClassDef) -> Class:
    made = Class(name, (dotted(definition.bases[0]) or "") if definition.bases else "")
    for statement in definition.body:
        match statement:
            case ast.FunctionDef(method):
                made.methods[method] = statement
            case ast.AnnAssign(ast.Name(member), annotation, value):
                made.fields[member] = annotation
                if value is not None:
                    made.constants[member] = value
            case ast.Assign([ast.Name(member)], value):
                made.constants[member] = value
    return made


def unsupported_syntax(node: ast.AST) -> UnsupportedError:
    return UnsupportedError(f"the TorchScript construct `{ast.unparse(node)[:80]}` is not supported")


def invalid(problem: str) -> InvalidModelError:
    return InvalidModelError(f"the TorchScript code is invalid: {problem}")


def type_parts(annotation: ast.expr | None) -> tuple[str, list[ast.expr]]:
    """`Dict[str, Tensor]` as its name and its parameters."""
    if isinstance(annotation, ast.Subscript):
        inner = annotation.slice
        parameters = list(inner.elts) if isinstance(inner, ast.Tuple) else [inner]
        return dotted(annotation.value) or "", parameters
    if isinstance(annotation, ast.Constant):
        return "NoneType", []
    if annotation is None:
        return "Tensor", []
    return dotted(annotation) or "", []
