"""Add nodes to one ONNX graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnferry.formats.onnx.schema import SCHEMA
from nnferry.formats.onnx.writer.serialize import ModelFile, element_type
from nnferry.ir import INT64, Array, Builder, DType, Graph, Node, Sym, TensorType, Value
from nnferry.wire.proto_schema import Message

# A value, a tensor's name, an array or a list of int64 to store, or an absent operand.
Input: TypeAlias = "Value | str | Array | list[int] | None"

_KINDS = SCHEMA.enum("AttributeType")
_ATTRIBUTE_FIELDS = {int: ("INT", "i"), bool: ("INT", "i"), float: ("FLOAT", "f"), str: ("STRING", "s")}


class Emitter:
    def __init__(
        self,
        file: ModelFile,
        proto: Message,
        emit: Callable[[Emitter, Node], None],
        captured: Mapping[Value, str] | None = None,
    ) -> None:
        self.file = file
        self.proto = proto
        self.emit = emit
        self._captured = captured or {}  # a subgraph reads outer tensors by their own names

    def main_graph(self, graph: Graph) -> None:
        self.proto.name = "main"
        for value in graph.inputs:
            declare(self.proto.input, self.name(value), value.type, name_sizes=True)
        for node in graph:
            self.emit(self, node)
        for value in graph.outputs:
            declare(self.proto.output, self.name(value), value.type, name_sizes=True)

    def subgraph(self, owner: Message, attribute: str, captured: Mapping[Value, Value]) -> Emitter:
        """An emitter for a graph attribute of a node, given the outer value behind each captured input."""
        proto = owner.attribute.add(name=attribute, type=_KINDS["GRAPH"]).g
        proto.name = attribute
        return Emitter(self.file, proto, self.emit, {inner: self.name(outer) for inner, outer in captured.items()})

    def name(self, operand: Input) -> str:
        if isinstance(operand, Value):
            if operand.is_constant:
                return self.file.constant(operand)
            return self._captured.get(operand) or self.file.names[operand]
        if operand is None or isinstance(operand, str):
            return operand or ""
        return self.file.constant(np.array(operand, INT64) if isinstance(operand, list) else operand)

    def node(self, op_type: str, inputs: Sequence[Input], outputs: Sequence[Input], **attributes: Any) -> Message:
        """Add a node. Attributes that are None are left out."""
        operands = list(map(self.name, inputs))
        results = list(map(self.name, outputs))
        for names in (operands, results):
            while names and not names[-1]:
                names.pop()
        proto = self.proto.node.add(op_type=op_type, name=results[-1], input=operands, output=results)
        for name, value in attributes.items():
            if value is not None:
                _add_attribute(proto, name, value)
        self.file.node_count += 1
        return proto

    def result(self, node: Node, op_type: str, *inputs: Input, **attributes: Any) -> None:
        """Add the node that gives an IR node's results."""
        self.node(op_type, inputs, node.outputs, **attributes)

    def step(self, op_type: str, *inputs: Input, **attributes: Any) -> str:
        """Add a node on the way to a result, and give its output's name."""
        name = self.file.fresh_name()
        self.node(op_type, inputs, [name], **attributes)
        return name

    def cast(self, value: Value, dtype: DType = INT64) -> Input:
        if value.dtype == dtype:
            return value
        if value.is_constant:
            return value.array().astype(dtype)
        return self.step("Cast", value, to=element_type(dtype))

    def with_leading_axis(self, value: Value | None) -> Input:
        if value is None:
            return None
        folded = Builder(Graph()).unsqueeze(value, axes=[0]) if value.is_constant else None
        return folded if folded is not None and folded.is_constant else self.step("Unsqueeze", value, [0])


def declare(infos: Any, name: str, type: TensorType, *, name_sizes: bool = False) -> None:
    """Add an input or output to a graph's list. Only the model's own name their sizes: runtimes rely on such names."""
    tensor = infos.add(name=name).type.tensor_type
    tensor.elem_type = element_type(type.dtype)
    tensor.shape.SetInParent()
    for size in type.shape:
        dim = tensor.shape.dim.add()
        if not isinstance(size, Sym):
            dim.dim_value = size
        elif name_sizes and size.name:
            dim.dim_param = size.name


def _add_attribute(proto: Message, name: str, value: Any) -> None:
    is_list = isinstance(value, list | tuple)
    given = list(value) if is_list else [value]
    kind, field = _ATTRIBUTE_FIELDS[type(given[0])]
    items = [item.encode() if isinstance(item, str) else item for item in given]
    if is_list:
        proto.attribute.add(name=name, type=_KINDS[f"{kind}S"], **{f"{kind.lower()}s": items})
    else:
        proto.attribute.add(name=name, type=_KINDS[kind], **{field: int(value) if kind == "INT" else items[0]})
