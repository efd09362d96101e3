"""The table of ONNX's operators, by opset. An attribute such as `transA` is spelt `trans_a` in a reader."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.formats.onnx import FORMAT
from nnferry.formats.onnx.reader import ops
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.elements import BFLOAT16
from nnferry.formats.onnx.reader.values import Appended, Narrow, SourceValue, Stacked, TensorList
from nnferry.frontend.custom import CustomOperator
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Builder, Value, constant
from nnferry.support.record import Record

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]

NEWEST_OPSET = 29
MICROSOFT = "com.microsoft"

_SEQUENCES = (TensorList, Stacked, Appended)
_ITEM_KINDS = {"Ints": "int", "Floats": "float", "Strings": "str"}


class NodeContext(Record):
    """The node being read."""

    op_type: str
    opset: int
    outputs: Sequence[str]
    needed: Collection[str]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output] in self.needed


class OnnxOperator(Operator):
    KINDS: ClassVar[Mapping[str, type | tuple[type, ...]]] = {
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
    TOO_MANY_INPUTS = "it has {count} inputs, but takes at most {most}"
    MISSING_INPUT = "its input {name} is missing"

    def __init__(self, function: Callable[..., Any], since: int, inputs_since: int) -> None:
        super().__init__(function)
        self.since = since
        self.inputs_since = inputs_since

    def can_share_name_with(self, other: OnnxOperator) -> bool:
        return self.since != other.since

    def call(self, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any], ctx: Any = None) -> list[Any]:
        attributes = {_snake_case(name): value for name, value in attributes.items()}
        inputs = self._all_inputs(inputs, attributes, ctx.opset)
        if ctx.opset < 6:
            attributes.pop("consumed_inputs", None)  # only a hint that memory can be reused

        narrow = None
        for position, item in enumerate(inputs):
            if isinstance(item, Narrow) and self._takes_only_values(position):
                narrow, inputs[position] = item.type, item.value
        results: list[SourceValue] = super().call(b, inputs, attributes, ctx)
        if narrow is None:
            return results
        # Other narrow types are only ever moved, which their storage type does exactly.
        if narrow is BFLOAT16 and any(isinstance(item, Value) and not item.is_constant for item in results):
            b.note("bfloat16 arithmetic is computed in float32")
        return [Narrow(x, narrow) if isinstance(x, Value) and x.dtype == narrow.storage_type else x for x in results]

    def _all_inputs(self, given: Sequence[SourceValue | None], attributes: dict[str, Any], opset: int) -> list[Any]:
        """Those that this opset gives as attributes are taken out of `attributes`."""
        declared = self.signature.inputs
        inputs = [*given, *[None] * (len(declared) - len(given))]
        if opset < self.inputs_since:
            for position, parameter in enumerate(declared[1:], 1):
                if parameter.name in attributes:
                    inputs[position] = _attribute_as_input(parameter.name, attributes.pop(parameter.name))
        if self.signature.further_inputs is None and all(item is None for item in inputs[len(declared) :]):
            return inputs[: len(declared)]  # a node may list further inputs with empty names
        return inputs

    def _takes_only_values(self, position: int) -> bool:
        parameter = self.signature.input_at(position)
        return parameter is not None and parameter.kinds == ("Value",)

    def wrong_input(self, item: Any, parameter: Parameter, position: int) -> Error:
        (kind,) = parameter.kinds
        if kind == "TensorList" and isinstance(item, _SEQUENCES):
            return UnsupportedError("the sequence's length must be known when converting; pin the shapes with --input")
        wanted = "tensor" if kind in ("Value", "Tensor") else "sequence"
        return InvalidModelError(f"its input {parameter.name} must be a {wanted}")

    def check_attribute(self, value: object, parameter: Parameter) -> None:
        (kind,) = parameter.kinds
        if kind in _ITEM_KINDS:
            fits = isinstance(value, tuple) and all(isinstance(item, self.KINDS[_ITEM_KINDS[kind]]) for item in value)
        else:
            fits = self.is_of_kind(value, parameter)
        if not fits:
            raise InvalidModelError(f"its attribute {parameter.name} is of the wrong kind: it must be {kind}")


def _attribute_as_input(name: str, value: object) -> Value:
    numbers: Any = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(number, int | float) for number in numbers):
        raise InvalidModelError(f"its attribute {name} must hold numbers")
    return constant(numbers if isinstance(value, tuple) else numbers[0])


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


TABLE: OpTable[OnnxOperator] = OpTable(ops, plugins=FORMAT.name)


def reads(*op_types: str, since: int = 1, inputs_since: int = 0, domain: str = "") -> Callable[[Function], Function]:
    """Register a reader, which serves from opset `since` until another takes over.

    Before opset `inputs_since`, the inputs after the first are attributes of the same names.
    """
    names = [_qualified(domain, op_type) for op_type in op_types]
    return TABLE.registers(names, lambda function: OnnxOperator(function, since, inputs_since))


def find_operator(domain: str, op_type: str, opset: int) -> OnnxOperator | CustomOperator | None:
    name = _qualified(domain, op_type)
    return _version_for(name, opset) or TABLE.find_custom(name)


@functools.lru_cache(maxsize=1024)
def _version_for(name: str, opset: int) -> OnnxOperator | None:
    versions = [operator for operator in TABLE.versions(name) if operator.since <= opset]
    return max(versions, key=lambda operator: operator.since, default=None)


def _qualified(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


_ON_STRINGS = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "ImageDecoder")


def why_unsupported(domain: str, op_type: str, opset: int) -> str:
    if domain == "ai.onnx.ml":
        return f"{op_type} is a classical machine-learning operator (ai.onnx.ml), which is not supported"
    if domain.endswith(".training") or op_type.endswith("Loss"):
        return f"{op_type} is a training operator; export the model for inference"
    if not domain and op_type in _ON_STRINGS:
        return f"{op_type} works on text or encoded files, which is not supported; do that step outside the model"
    if _qualified(domain, op_type) in TABLE:
        return f"{op_type} of opset {opset} is not supported"
    return f"the operator {domain + '.' if domain else ''}{op_type} is not supported"
