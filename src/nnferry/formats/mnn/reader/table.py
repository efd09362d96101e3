"""The table of operators. A reader's positional parameters are the inputs, and its keywords the parameters' fields.

    @reads("ReLU", table="Relu")
    def relu(b: Builder, x: Value, *, slope: float = 0) -> Value: ...

A keyword is its field's name in snake case; its default serves when the table is absent. Vectors arrive as tuples,
or as views of the file where annotated `Array`. The keyword `ctx` gives the context. A result has the first input's
layout tag, unless the reader gives it as `Tagged`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import CO_VARARGS
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.mnn.reader.model import NCHW, NHWC, SourceModel, SourceNode, numbers
from nnferry.formats.mnn.reader.values import SourceValue, Tagged
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import move_axis
from nnferry.wire.flat_reader import Table, present_fields, require_known, type_name
from nnferry.wire.flat_schema import UnknownEnum

if TYPE_CHECKING:
    from nnferry.formats.mnn.reader.walk import Scope

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class NodeContext:
    scope: Scope
    step: SourceNode
    inputs: Sequence[Tagged]

    @property
    def model(self) -> SourceModel:
        return self.scope.model

    @property
    def output_count(self) -> int:
        return len(self.step.outputs)

    def layout(self, position: int = 0) -> str:
        return self.inputs[position].layout

    def stored_result(self) -> Table | None:
        """The Blob in which a static model gives the first result's shape and layout."""
        entry = self.scope.body.description(self.step.outputs[0]) if self.model.is_static else None
        return None if entry is None else entry.blob


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    tables: tuple[str, ...]
    ignores: tuple[str, ...]
    on_images: bool

    @cached_property
    def _inputs(self) -> list[str]:
        """The annotation of each positional parameter, the starred one last."""
        code = self.function.__code__
        names = list(code.co_varnames[1 : code.co_argcount])
        names += [code.co_varnames[code.co_argcount + code.co_kwonlyargcount]] if self._is_variadic else []
        return [self.function.__annotations__[name] for name in names]

    @property
    def _is_variadic(self) -> bool:
        return bool(self.function.__code__.co_flags & CO_VARARGS)

    @cached_property
    def _keywords(self) -> dict[str, str]:
        """By their spelling without case and underscores."""
        code = self.function.__code__
        names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        return {name.replace("_", ""): name for name in names}

    def settings(self, step: SourceNode) -> dict[str, Any]:
        """Every field that the reader acts on. Any other that is set is a refusal."""
        table, settings = step.table.main, dict(self.function.__kwdefaults__ or {})
        if table is not None:
            require_known(table)
            kind, present = type_name(table), present_fields(table)
            for name, field in SCHEMA.table(kind).fields.items():
                keyword = self._keywords.get(name.replace("_", "").lower()) if kind in self.tables else None
                if keyword is not None:
                    settings[keyword] = self._setting(keyword, name, getattr(table, name))
                elif name in present and name not in self.ignores and field.type != "DataType":
                    value = getattr(table, name)  # a type only repeats what the operands say
                    if not _is_default(value, field.default):
                        raise UnsupportedError(f"the parameter {kind}.{name}")
        missing = set(self._keywords.values()) - {"ctx", *settings}
        require(not missing, f"it has no {' or '.join(self.tables)} parameters")
        return settings

    def _setting(self, keyword: str, name: str, value: Any) -> Any:
        annotation = self.function.__annotations__[keyword]
        if isinstance(value, UnknownEnum) and "UnknownEnum" not in annotation:
            raise InvalidModelError(f"its {name} is {value}, which does not exist")
        if isinstance(value, Table):
            require_known(value)
        if annotation.startswith(("Ints", "Floats")) and (value is not None or "None" not in annotation):
            return numbers(value)
        require(value is not None or "None" in annotation, f"its {name} is missing")
        return value

    def __call__(self, b: Builder, ctx: NodeContext, settings: dict[str, Any]) -> list[Tagged]:
        inputs = self._checked([tagged.item for tagged in ctx.inputs])
        layout = ctx.layout() if ctx.inputs else NCHW
        turned = self.on_images and layout == NHWC
        if turned:
            inputs[0] = channels_first(b, inputs[0])
        given = self.function(b, *inputs, **settings, **({"ctx": ctx} if "ctx" in self._keywords else {}))
        results = given if isinstance(given, list) else [given]
        if turned:
            results = [channels_last(b, result) for result in results]
        return [result if isinstance(result, Tagged) else Tagged(result, layout) for result in results]

    def _checked(self, given: Sequence[SourceValue]) -> list[Any]:
        fixed = len(self._inputs) - self._is_variadic
        require(self._is_variadic or len(given) <= fixed, f"it takes at most {fixed} inputs, but has {len(given)}")
        inputs = [*given, *[None] * (fixed - len(given))]
        for position, item in enumerate(inputs):
            accepted = self._inputs[min(position, fixed)]
            if item is None:
                require("None" in accepted, f"its input {position} is missing")
            elif "SourceValue" not in accepted and type(item).__name__ not in accepted:
                raise InvalidModelError(f"its input {position} must be a {accepted.split()[0]}")
        return inputs


def _is_default(value: Any, default: Any) -> bool:
    if default is None:
        return value is None or (isinstance(value, np.ndarray | Sequence) and len(value) == 0)
    return bool(value == default)


def channels_first(b: Builder, x: Value) -> Value:
    return x if x.rank < 3 else move_axis(b, x, x.rank - 1, 1)


def channels_last(b: Builder, x: Value) -> Value:
    return x if x.rank < 3 else move_axis(b, x, 1, x.rank - 1)


OPERATORS: dict[str, Operator] = {}


def reads(
    *kinds: str, table: str | None = None, ignores: str = "", on_images: bool = False
) -> Callable[[Function], Function]:
    """`ignores` names fields that cannot change a result. With `on_images`, the reader sees channels first."""

    def register(function: Function) -> Function:
        for kind in kinds:
            OPERATORS[kind] = Operator(function, tuple((table or kind).split()), tuple(ignores.split()), on_images)
        return function

    return register
