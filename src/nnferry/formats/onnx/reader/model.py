"""What all the graphs and functions of one model share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnferry.errors import InvalidModelError, LimitError, UnsupportedError
from nnferry.formats.onnx.reader.plan import Plan
from nnferry.formats.onnx.reader.table import NEWEST_OPSET
from nnferry.formats.onnx.reader.tensors import TensorStore
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.wire.proto_read import Document
from nnferry.wire.proto_schema import Message

MAX_NODES = 500_000  # counting each call of a function and each pass of an unrolled loop
MAX_DEPTH = 48  # of functions and subgraphs within each other

_FIELDS = {
    SCHEMA.enum("AttributeType")[kind]: field
    for kind, field in {
        "FLOAT": "f",
        "INT": "i",
        "STRING": "s",
        "TENSOR": "t",
        "GRAPH": "g",
        "FLOATS": "floats",
        "INTS": "ints",
        "STRINGS": "strings",
        "TENSORS": "tensors",
        "GRAPHS": "graphs",
        "SPARSE_TENSOR": "sparse_tensor",
        "SPARSE_TENSORS": "sparse_tensors",
        "TYPE_PROTO": "tp",
        "TYPE_PROTOS": "type_protos",
    }.items()
}
_VALUE_FIELDS = frozenset(_FIELDS.values())


class SourceModel:
    def __init__(self, document: Document, path: Path) -> None:
        self.tensors = TensorStore(document, path)
        self.opsets = opsets_of(document.root)
        if not self.opsets:
            if document.root.ir_version >= 3:
                raise InvalidModelError("it names no opset, so it is probably cut short")
            self.opsets[""] = 1
        self.functions = {(domain_name(f.domain), f.name, f.overload): f for f in document.root.functions}
        self.is_probing = False
        self.forks = 0
        self._plans: dict[int, Plan] = {}
        self._sizes: dict[Plan, int] = {}
        self._nodes_read = 0

    def plan_of(self, function: Message) -> Plan:
        if id(function) not in self._plans:
            plan = self._plans[id(function)] = Plan(function.node, list(function.input), list(function.output), {})
            if plan.outer_names:
                raise InvalidModelError(f"function {function.name} uses {plan.outer_names[0]}, which nothing defines")
        return self._plans[id(function)]

    def function_for(self, node: Message) -> Message | None:
        return self.functions.get((domain_name(node.domain), node.op_type, node.overload)) if self.functions else None

    def _expanded_size(self, plan: Plan, depth: int = 0) -> int:
        """Counted ahead, since a few functions that each call the next twice would take for ever to read."""
        check_depth(depth)
        if plan not in self._sizes:
            inner = [subplan for node in plan.nodes for subplan in node.subplans.values()]
            inner += [self.plan_of(function) for node in plan.nodes if (function := self.function_for(node.message))]
            self._sizes[plan] = len(plan.nodes) + sum(self._expanded_size(item, depth + 1) for item in inner)
        return self._sizes[plan]

    def count_nodes(self, plan: Plan) -> None:
        ahead = self._nodes_read + self._expanded_size(plan)
        self._nodes_read += len(plan.nodes) + 1
        if ahead > MAX_NODES:
            raise LimitError(f"the model has more than {MAX_NODES} nodes once its functions and loops are expanded")

    def attribute_value(self, attribute: Message) -> Any:
        """Numbers, text and tuples of them; tensors as constants; anything else as its message."""
        present = [(field.name, value) for field, value in attribute.ListFields() if field.name in _VALUE_FIELDS]
        field = _FIELDS.get(attribute.type) or (present[0][0] if present and not attribute.type else None)
        if field is None or any(name != field and value for name, value in present):
            raise InvalidModelError(f"its attribute {attribute.name} does not hold the kind of value that it declares")
        value = getattr(attribute, field)
        if field == "s":
            return value.decode(errors="replace")
        if field == "strings":
            return tuple(text.decode(errors="replace") for text in value)
        if field in ("t", "sparse_tensor"):
            return self.tensors.read(value)
        return tuple(value) if field in ("ints", "floats") else value


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"functions and subgraphs are recursive, or nested more than {MAX_DEPTH} deep")


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(owner: Message) -> dict[str, int]:
    opsets = {domain_name(entry.domain): entry.version for entry in owner.opset_import}
    if opsets.get("", 1) > NEWEST_OPSET:
        raise UnsupportedError(f"opset {opsets['']} is newer than {NEWEST_OPSET}; export the model with an older one")
    return opsets
