"""A format's table of source operators. Each is read by a function whose signature declares what it takes.

    @reads("LeakyRelu")
    def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value: ...

After the builder come the inputs, whose annotations are checked against each node. The keywords are the attributes,
and `ctx` receives the format's `NodeContext`. An attribute that the function does not take is refused, since ignored
attributes are the commonest cause of silently wrong models.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

import nnferry.ops  # noqa: F401  (the builder's ops)
from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.frontend.custom import CustomOperator, find_custom
from nnferry.ir import Value
from nnferry.support.lazy import IMPORT_LOCK, load_module
from nnferry.support.record import Record

Function = TypeVar("Function", bound=Callable[..., Any])

CONTEXT = "ctx"
_NO_DEFAULT = inspect.Parameter.empty


class Parameter(Record):
    name: str
    kinds: tuple[str, ...]  # the annotation's alternatives, as they are spelt, without None
    takes_none: bool
    default: Any

    @classmethod
    def of(cls, declared: inspect.Parameter) -> Parameter:
        alternatives = ["object"] if declared.annotation is declared.empty else declared.annotation.split(" | ")
        kinds = tuple(kind for kind in alternatives if kind != "None")
        return cls(declared.name, kinds, "None" in alternatives, declared.default)

    @property
    def has_default(self) -> bool:
        return self.default is not _NO_DEFAULT


class Signature(Record):
    inputs: list[Parameter]
    further_inputs: Parameter | None  # the starred parameter
    attributes: dict[str, Parameter]
    required_attributes: list[str]
    takes_context: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Signature:
        _, *declared = inspect.signature(function).parameters.values()
        inputs = [Parameter.of(each) for each in declared if each.kind is each.POSITIONAL_OR_KEYWORD]
        further = next((Parameter.of(each) for each in declared if each.kind is each.VAR_POSITIONAL), None)
        keywords = {each.name: Parameter.of(each) for each in declared if each.kind is each.KEYWORD_ONLY}
        takes_context = keywords.pop(CONTEXT, None) is not None
        required = [name for name, each in keywords.items() if not each.has_default and not each.takes_none]
        return cls(inputs, further, keywords, required, takes_context)

    def input_at(self, position: int) -> Parameter | None:
        return self.inputs[position] if position < len(self.inputs) else self.further_inputs


class Operator:
    """A function that reads a source operator. A format's subclass adds its kinds of values and its own words."""

    KINDS: ClassVar[Mapping[str, type | tuple[type, ...]]] = {"Value": Value, "object": object}  # by annotation

    TOO_MANY_INPUTS = "it takes at most {most} inputs, but has {count}"
    MISSING_INPUT = "its input {position} is missing"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def signature(self) -> Signature:
        """Worked out on first use, since a model needs few of a format's operators."""
        return Signature.of(self.function)

    def call(self, b: Any, inputs: Sequence[Any], attributes: Mapping[str, Any], ctx: object = None) -> list[Any]:
        """The operator's results. An input that the node leaves out is None."""
        arguments = self._bind_inputs(inputs)
        keywords = self._bind_attributes(attributes)
        if self.signature.takes_context:
            keywords[CONTEXT] = ctx
        results = self.function(b, *arguments, **keywords)
        return list(results) if type(results) in (list, tuple) else [results]

    def can_share_name_with(self, other: Any) -> bool:
        """Only versions and overloads do."""
        return False

    def is_of_kind(self, item: object, parameter: Parameter) -> bool:
        return isinstance(item, tuple(map(self.KINDS.__getitem__, parameter.kinds)))

    def wrong_input(self, item: Any, parameter: Parameter, position: int) -> Error:
        return InvalidModelError(f"its input {position} must be a {parameter.kinds[0]}")

    def check_attribute(self, value: object, parameter: Parameter) -> None:
        """For a format whose files do not fix each attribute's type."""

    def _bind_inputs(self, given: Sequence[Any]) -> list[Any]:
        most, count = len(self.signature.inputs), len(given)
        if count > most and self.signature.further_inputs is None:
            raise InvalidModelError(self.TOO_MANY_INPUTS.format(most=most, count=count))
        inputs = [*given, *[None] * (most - count)]
        for position, item in enumerate(inputs):
            parameter = self.signature.input_at(position)
            assert parameter is not None
            if item is None and not parameter.takes_none:
                raise InvalidModelError(self.MISSING_INPUT.format(position=position, name=parameter.name, count=count))
            if item is not None and not self.is_of_kind(item, parameter):
                raise self.wrong_input(item, parameter, position)
        return inputs

    def _bind_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.signature.attributes
        for name, value in given.items():
            if name not in declared:
                raise UnsupportedError(f"the attribute {name} is not supported")
            self.check_attribute(value, declared[name])
        for name in self.signature.required_attributes:
            if name not in given:
                raise InvalidModelError(f"its attribute {name} is missing")
        return dict(given)


Entry = TypeVar("Entry", bound=Operator)


class OpTable(Generic[Entry]):
    """The operators by name. Nothing that it holds depends on the order in which modules were imported."""

    def __init__(
        self, package: ModuleType | None = None, *, plugins: str | None = None, base: OpTable[Entry] | None = None
    ) -> None:
        """The modules that `package.FAMILIES` names fill the table, and each loads only when it may be needed.

        `plugins` is the format's name in `nnferry.custom_operator`. A dialect's table adds to its `base`.
        """
        self._unloaded = [f"{package.__name__}.{family}" for family in package.FAMILIES] if package else []
        self._plugins = plugins
        self._base = base
        self._entries: dict[str, list[Entry]] = {}
        self._found: set[str] = set()

    def add(self, name: str, operator: Entry) -> None:
        """All that share a name are in one module, so that they arrive together and in a certain order."""
        earlier = self._entries.setdefault(name, [])
        for other in earlier:
            if operator.function.__module__ != other.function.__module__ or not operator.can_share_name_with(other):
                raise ValueError(f"{name} is read twice: by {_origin(other)} and by {_origin(operator)}")
        earlier.append(operator)

    def registers(
        self, names: Sequence[str], operator_for: Callable[[Callable[..., Any]], Entry]
    ) -> Callable[[Function], Function]:
        """A decorator that adds its function under each of these names."""

        def register(function: Function) -> Function:
            operator = operator_for(function)
            for name in names:
                self.add(name, operator)
            return function

        return register

    def __contains__(self, name: str) -> bool:
        return bool(self.versions(name))

    def __getitem__(self, name: str) -> Entry:
        (operator,) = self.versions(name)
        return operator

    def versions(self, name: str) -> Sequence[Entry]:
        """What is registered under this name: several only in a format that has opsets or overloads."""
        self._load_until(name)
        return self._entries.get(name) or (self._base.versions(name) if self._base else ())

    def names(self) -> list[str]:
        self._load_until(None)
        return sorted({*self._entries, *(self._base.names() if self._base else ())})

    def find(self, name: str) -> Entry | CustomOperator | None:
        """Our own reader, or else the user's."""
        return self[name] if name in self else self.find_custom(name)

    def find_custom(self, name: str) -> CustomOperator | None:
        return find_custom(self._plugins, name) if self._plugins else None

    def _load_until(self, name: str | None) -> None:
        if name in self._found or not self._unloaded:
            return
        with IMPORT_LOCK:  # another thread may be halfway through a module
            while self._unloaded and name not in self._entries:
                load_module(self._unloaded[0])
                del self._unloaded[0]
            self._found.update(self._entries)


def _origin(operator: Operator) -> str:
    return f"{operator.function.__module__}.{operator.function.__name__}"
