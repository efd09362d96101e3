"""The type checker's view of the IR's ops, made from their type rules. scripts/operators.py writes it."""

import inspect
import keyword
import subprocess
import sys
import types
import typing

import nnferry.ir.types
import nnferry.ops
from nnferry.ir import OPS, Op
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST

HEADER = "# Made by scripts/operators.py from the ops' type rules. Do not edit.\n\n"
IMPORTS = """from collections.abc import Sequence
from typing import Literal, NotRequired, Protocol, TypedDict, Unpack, overload

from nnferry.ir.constants import Operand
from nnferry.ir.graph import Graph, Value
from nnferry.ir.types import DType, Quantization
"""


def stubs() -> dict[str, str]:
    """The text of each stub in nnferry/ir, by its file's name."""
    ops = [OPS[name] for name in sorted(OPS) if is_shared(OPS[name])]
    texts = {"op_names.pyi": names_stub(ops), "op_methods.pyi": methods_stub(ops)}
    return {name: formatted(name, HEADER + text) for name, text in texts.items()}


def is_shared(op: Op) -> bool:
    """A reader's or a target's own ops are private to it, and are declared only once it is imported."""
    return "." not in op.name and op.type_rule.__module__.startswith("nnferry.ops.")


def names_stub(ops: list[Op]) -> str:
    attribute_names = {ACTIVATION, CHANNELS_LAST, *(attribute.name for op in ops for attribute in attributes(op))}
    return (
        "from typing import Literal, TypeAlias\n\n"
        f"OpName: TypeAlias = Literal{[op.name for op in ops]}\n"
        f"AttributeName: TypeAlias = Literal{sorted(attribute_names)}\n"
    )


def methods_stub(ops: list[Op]) -> str:
    lines = [IMPORTS, *(attributes_class(op) for op in ops if attributes(op)), "class OpMethods(Protocol):"]
    for op in ops:
        if not has_several_results(op):
            lines.append(f"    def {op.name}(self, {parameters(op)}) -> Value: ...")
    for op in filter(has_several_results, ops):
        lines.append("    @overload")
        lines.append(f"    def emit(self, name: Literal[{op.name!r}], {parameters(op)}) -> list[Value]: ...")
    return "\n".join(lines)


def has_several_results(op: Op) -> bool:
    several = inspect.signature(op.type_rule).return_annotation.startswith("list")
    assert several or not keyword.iskeyword(op.name)
    return several


def declared(op: Op) -> list[inspect.Parameter]:
    return list(inspect.signature(op.type_rule).parameters.values())


def attributes(op: Op) -> list[inspect.Parameter]:
    return [parameter for parameter in declared(op) if parameter.kind is parameter.KEYWORD_ONLY]


def class_name(op: Op) -> str:
    return op.name.title().replace("_", "") + "Attributes"


def attributes_class(op: Op) -> str:
    hints = typing.get_type_hints(op.type_rule, localns=vars(nnferry.ir.types))  # where DType is spelt out
    lines = [f"class {class_name(op)}(TypedDict):"]
    for attribute in attributes(op):
        kind = "DType" if attribute.annotation == "DType" else accepted_type(hints[attribute.name])
        is_required = attribute.default is attribute.empty
        lines.append(f"    {attribute.name}: {kind if is_required else f'NotRequired[{kind}]'}")
    return "\n".join(lines)


def accepted_type(hint: object) -> str:
    """The builder makes a tuple of any sequence."""
    arguments = typing.get_args(hint)
    if isinstance(hint, types.UnionType):
        return " | ".join(map(accepted_type, arguments))
    if arguments and (arguments[-1] is ... or len(set(arguments)) == 1):
        return f"Sequence[{accepted_type(arguments[0])}]"
    if arguments:
        return f"tuple[{', '.join(map(accepted_type, arguments))}]"
    return "None" if hint is types.NoneType else hint.__name__


def parameters(op: Op) -> str:
    fixed = [operand(parameter) for parameter in declared(op) if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    variadic = [
        f"*{parameter.name}: Operand" for parameter in declared(op) if parameter.kind is parameter.VAR_POSITIONAL
    ]
    keywords = [f"**attrs: Unpack[{class_name(op)}]"] if attributes(op) else []
    return ", ".join([*fixed, "/", *variadic, *keywords])


def operand(parameter: inspect.Parameter) -> str:
    is_optional = parameter.annotation.endswith("None")
    return f"{parameter.name}: Operand | None = None" if is_optional else f"{parameter.name}: Operand"


def formatted(name: str, text: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--line-length=120", "--stdin-filename", name]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
