"""The table of MNN's operators. A reader's keywords are the fields of its operator's parameters, in snake case.

A keyword's default serves when the table is absent. Vectors arrive as tuples, or as views of the file where annotated
`Array`. A result has the first input's layout tag, unless the reader gives it as `Tagged`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.mnn.reader import ops
from nnferry.formats.mnn.reader.model import NCHW, NHWC, Body, Slot, SourceModel, SourceNode, numbers
from nnferry.formats.mnn.reader.values import Tagged, TensorArray
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import move_axis
from nnferry.support.record import Record
from nnferry.wire.flat_reader import Table, present_fields, require_known, type_name
from nnferry.wire.flat_schema import UnknownEnum

if TYPE_CHECKING:

    class Scope(Protocol):
        """The graph being read, as an operator's reader sees it."""

        model: SourceModel
        body: Body

        def call(self, b: Builder, body: Body, given: Mapping[Slot, Tagged]) -> list[Tagged]: ...


class NodeContext(Record):
    scope: Scope
    node: SourceNode
    inputs: Sequence[Tagged]

    @property
    def model(self) -> SourceModel:
        return self.scope.model

    @property
    def output_count(self) -> int:
        return len(self.node.outputs)

    def layout(self, position: int = 0) -> str:
        return self.inputs[position].layout

    def stored_result(self) -> Table | None:
        """The Blob in which a static model gives the first result's shape and layout."""
        entry = self.scope.body.description(self.node.outputs[0]) if self.model.is_static else None
        return None if entry is None else entry.blob


class MnnOperator(Operator):
    KINDS: ClassVar[Mapping[str, type | tuple[type, ...]]] = {
        "Value": Value,
        "TensorArray": TensorArray,
        "SourceValue": object,
    }

    def __init__(
        self, function: Callable[..., Any], tables: Sequence[str], ignores: Sequence[str], on_images: bool
    ) -> None:
        super().__init__(function)
        self.tables = tables
        self.ignores = ignores
        self.on_images = on_images

    @cached_property
    def _by_spelling(self) -> dict[str, Parameter]:
        return {_plain_spelling(name): parameter for name, parameter in self.signature.attributes.items()}

    def settings(self, node: SourceNode) -> dict[str, Any]:
        """Every field that the reader acts on. Any other that is set is a refusal."""
        settings = {} if node.table.main is None else self._fields(node.table.main)
        is_complete = all(name in settings or each.has_default for name, each in self.signature.attributes.items())
        require(is_complete, f"it has no {' or '.join(self.tables)} parameters")
        return settings

    def _fields(self, table: Table) -> dict[str, Any]:
        require_known(table)
        kind, present = type_name(table), present_fields(table)
        settings = {}
        for name, field in SCHEMA.table(kind).fields.items():
            parameter = self._by_spelling.get(_plain_spelling(name)) if kind in self.tables else None
            is_ignored = name in self.ignores or field.type == "DataType"  # a type only repeats what the operands say
            if parameter is not None:
                settings[parameter.name] = _setting(parameter, name, getattr(table, name))
            elif name in present and not is_ignored and not _is_default(getattr(table, name), field.default):
                raise UnsupportedError(f"the parameter {kind}.{name}")
        return settings

    def read(self, b: Builder, ctx: NodeContext, settings: dict[str, Any]) -> list[Tagged]:
        inputs = [tagged.item for tagged in ctx.inputs]
        layout = ctx.layout() if ctx.inputs else NCHW
        is_turned = self.on_images and layout == NHWC
        if is_turned and isinstance(inputs[0], Value):
            inputs[0] = channels_first(b, inputs[0])
        results = self.call(b, inputs, settings, ctx)
        if is_turned:
            results = [channels_last(b, result) for result in results]
        return [result if isinstance(result, Tagged) else Tagged(result, layout) for result in results]


def _plain_spelling(name: str) -> str:
    return name.replace("_", "").lower()


def _setting(parameter: Parameter, field: str, value: Any) -> Any:
    if isinstance(value, UnknownEnum) and "UnknownEnum" not in parameter.kinds:
        raise InvalidModelError(f"its {field} is {value}, which does not exist")
    if isinstance(value, Table):
        require_known(value)
    if value is None and parameter.takes_none:
        return None
    if parameter.kinds[0] in ("Ints", "Floats"):
        return numbers(value)
    require(value is not None, f"its {field} is missing")
    return value


def _is_default(value: Any, default: Any) -> bool:
    if default is None:
        return value is None or (isinstance(value, np.ndarray | Sequence) and len(value) == 0)
    return bool(value == default)


def channels_first(b: Builder, x: Value) -> Value:
    return x if x.rank < 3 else move_axis(b, x, x.rank - 1, 1)


def channels_last(b: Builder, x: Value) -> Value:
    return x if x.rank < 3 else move_axis(b, x, 1, x.rank - 1)


TABLE: OpTable[MnnOperator] = OpTable(ops)


def reads(
    *kinds: str, table: str | None = None, ignores: str = "", on_images: bool = False
) -> Callable[[Function], Function]:
    """`ignores` names fields that cannot change a result. With `on_images`, the reader sees channels first."""

    def register(function: Function) -> Function:
        for kind in kinds:
            TABLE.add(kind, MnnOperator(function, (table or kind).split(), ignores.split(), on_images))
        return function

    return register
