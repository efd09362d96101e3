"""The table of operator readers. A reader's signature declares the operator's inputs and attributes.

    @reads("LeakyRelu")
    def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value: ...

The annotations are checked against each node. An attribute such as `transA` is spelt `trans_a`, and a keyword
parameter `ctx: NodeContext` receives facts about the node itself.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.elements import BFLOAT16
from nnferry.formats.onnx.reader.values import Appended, Narrow, SourceValue, Stacked, TensorList
from nnferry.ir import Builder, Value, constant

Function = TypeVar("Function", bound=Callable[..., Any])
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]

NEWEST_OPSET = 29
MICROSOFT = "com.microsoft"

_SEQUENCES = (TensorList, Stacked, Appended)
_SINGLE: dict[str, type | tuple[type, ...]] = {
    "int": int,
    "float": (float, int),
    "str": str,
    "Body": Body,
    "Value": Value,
    "Tensor": (Value, Narrow),
    "TensorList": TensorList,
    "AnySequence": _SEQUENCES,
    "SourceValue": object,
    "object": object,
}
_LISTED = {"Ints": "int", "Floats": "float", "Strings": "str"}
_VARIADIC_FLAG = 0x04


@dataclass(slots=True)
class NodeContext:
    """The node being read."""

    op_type: str
    opset: int
    outputs: Sequence[str]
    needed: Collection[str]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output] in self.needed


class _Parameter(NamedTuple):
    name: str
    kind: str
    required: bool

    def accepts(self, given: object) -> bool:
        if self.kind in _LISTED:
            return isinstance(given, tuple) and all(isinstance(item, _SINGLE[_LISTED[self.kind]]) for item in given)
        return isinstance(given, _SINGLE[self.kind])


@dataclass
class Operator:
    function: FunctionType
    since: int
    inputs_since: int

    @functools.cached_property
    def _signature(self) -> tuple[list[_Parameter], _Parameter | None, dict[str, _Parameter]]:
        """The inputs, the variadic input and the attributes."""
        code, defaults = self.function.__code__, self.function.__kwdefaults__ or {}

        def parameter(name: str, required: bool) -> _Parameter:
            kind, *or_none = self.function.__annotations__[name].split(" | ")
            return _Parameter(name, kind, required and not or_none)

        names, count, end = code.co_varnames, code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        return (
            [parameter(name, True) for name in names[1:count]],
            parameter(names[end], True) if code.co_flags & _VARIADIC_FLAG else None,
            {name: parameter(name, name not in defaults) for name in names[count:end]},
        )

    def __call__(
        self, b: Builder, ctx: NodeContext, given: Sequence[SourceValue | None], attributes: dict[str, Any]
    ) -> list[SourceValue]:
        fixed, variadic, declared = self._signature
        attributes = {_snake_case(name): value for name, value in attributes.items()}
        inputs = [*given, *[None] * (len(fixed) - len(given))]
        if ctx.opset < self.inputs_since:
            for position, parameter in enumerate(fixed[1:], 1):
                if parameter.name in attributes:
                    inputs[position] = _attribute_as_input(parameter.name, attributes.pop(parameter.name))
        if variadic is None and any(item is not None for item in inputs[len(fixed) :]):
            raise InvalidModelError(f"it has {len(inputs)} inputs, but takes at most {len(fixed)}")
        parameters = fixed if variadic is None else [*fixed, *[variadic] * (len(inputs) - len(fixed))]
        narrow, arguments = None, []
        for parameter, item in zip(parameters, inputs, strict=False):
            if isinstance(item, Narrow) and parameter.kind == "Value":
                narrow, item = item.type, item.value
            arguments.append(_checked_input(parameter, item))
        produced = self.function(b, *arguments, **_checked_attributes(declared, attributes, ctx))
        results: list[SourceValue] = list(produced) if isinstance(produced, list | tuple) else [produced]
        if narrow is None:
            return results
        # Other narrow types are only ever moved, which their carrier does exactly.
        if narrow is BFLOAT16 and any(isinstance(item, Value) and not item.is_constant for item in results):
            b.note("bfloat16 arithmetic is computed in float32")
        return [Narrow(r, narrow) if isinstance(r, Value) and r.dtype == narrow.carrier else r for r in results]


def _checked_input(parameter: _Parameter, item: SourceValue | None) -> SourceValue | None:
    if item is None and parameter.required:
        raise InvalidModelError(f"its input {parameter.name} is missing")
    if item is not None and not parameter.accepts(item):
        if parameter.kind == "TensorList" and isinstance(item, _SEQUENCES):
            raise UnsupportedError("the sequence's length must be known when converting; pin the shapes with --input")
        wanted = "tensor" if parameter.kind in ("Value", "Tensor") else "sequence"
        raise InvalidModelError(f"its input {parameter.name} must be a {wanted}")
    return item


def _checked_attributes(declared: dict[str, _Parameter], given: dict[str, Any], ctx: NodeContext) -> dict[str, Any]:
    if ctx.opset < 6:
        given.pop("consumed_inputs", None)  # only a hint that memory can be reused
    for name, value in given.items():
        if name not in declared or name == "ctx":
            raise UnsupportedError(f"the attribute {name} is not supported")
        if not declared[name].accepts(value):
            raise InvalidModelError(f"its attribute {name} is of the wrong kind: it must be {declared[name].kind}")
    if "ctx" in declared:
        given["ctx"] = ctx
    for name, parameter in declared.items():
        if parameter.required and name not in given:
            raise InvalidModelError(f"its attribute {name} is missing")
    return given


def _attribute_as_input(name: str, value: object) -> Value:
    numbers: Any = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(number, int | float) for number in numbers):
        raise InvalidModelError(f"its attribute {name} must hold numbers")
    return constant(numbers if isinstance(value, tuple) else numbers[0])


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def reads(*op_types: str, since: int = 1, inputs_since: int = 0, domain: str = "") -> Callable[[Function], Function]:
    """Register a reader, which serves from opset `since` until another takes over.

    Before opset `inputs_since`, the inputs after the first are attributes of the same names.
    """

    def register(function: Function) -> Function:
        assert isinstance(function, FunctionType)
        for op_type in op_types:
            versions = OPERATORS.setdefault((domain, op_type), [])
            versions.append(Operator(function, since, inputs_since))
            versions.sort(key=lambda operator: -operator.since)
        return function

    return register


def find_operator(domain: str, op_type: str, opset: int) -> Operator | None:
    return next((operator for operator in OPERATORS.get((domain, op_type), ()) if operator.since <= opset), None)


_ON_STRINGS = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "ImageDecoder")


def why_unsupported(domain: str, op_type: str, opset: int) -> str:
    if domain == "ai.onnx.ml":
        return f"{op_type} is a classical machine-learning operator (ai.onnx.ml), which is not supported"
    if domain.endswith(".training") or op_type.endswith("Loss"):
        return f"{op_type} is a training operator; export the model for inference"
    if not domain and op_type in _ON_STRINGS:
        return f"{op_type} works on text or encoded files, which is not supported; do that step outside the model"
    if (domain, op_type) in OPERATORS:
        return f"{op_type} of opset {opset} is not supported"
    return f"the operator {domain + '.' if domain else ''}{op_type} is not supported"
