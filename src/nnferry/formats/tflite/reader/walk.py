"""Read a planned subgraph, operator by operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.tflite.reader import quantization
from nnferry.formats.tflite.reader.model import ABSENT, SourceModel, SourceNode, Subgraph
from nnferry.formats.tflite.reader.ops.activations import fused
from nnferry.formats.tflite.reader.plan import Plan
from nnferry.formats.tflite.reader.state import Variables
from nnferry.formats.tflite.reader.table import (
    ACTIVATION,
    Dialect,
    NodeContext,
    TfliteOperator,
    as_value,
    why_unsupported,
)
from nnferry.formats.tflite.reader.values import SourceValue
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.context import RefusedNodesError, Walk
from nnferry.ir import Builder, TensorType, Value, require
from nnferry.ops.control import MAX_NESTING
from nnferry.support.refusals import Cause
from nnferry.wire.flat_reader import require_known


@dataclass(eq=False, repr=False)
class Walker:
    dialect: Dialect
    model: SourceModel
    subgraph: Subgraph
    state: Variables
    resources: dict[str, Value] = field(default_factory=dict)  # each resource variable's present value
    callers: tuple[int, ...] = ()
    items: dict[int, SourceValue] = field(default_factory=dict)

    def call(
        self, b: Builder, index: int, arguments: Sequence[SourceValue], resources: dict[str, Value]
    ) -> list[SourceValue]:
        """Read another subgraph into the builder. Its assignments go into `resources`."""
        callers = (*self.callers, self.subgraph.index)
        require(index not in callers, f"subgraph {index} calls itself")
        if len(callers) > MAX_NESTING:
            raise LimitError(f"subgraphs are nested more than {MAX_NESTING} deep")
        callee = self.model.subgraph(index)
        count = len(callee.inputs)
        require(len(arguments) == count, f"subgraph {index} takes {count} inputs, but is given {len(arguments)}")
        walker = Walker(self.dialect, self.model, callee, self.state, resources, callers)
        walker.items.update(zip(callee.inputs, arguments, strict=True))
        walker.run(b, Plan(self.model, callee, callee.inputs, callee.outputs, with_effects=True))
        return [walker.look_up(output) for output in callee.outputs]

    def run(self, b: Builder, plan: Plan) -> None:
        self.model.spend_nodes(len(self.subgraph.nodes) + 1)
        given, caller = set(self.items), b.source
        walk = Walk()
        for node in plan.nodes:
            with walk.at(b, node.label, node.code, node.outputs):
                operator = self.dialect.find(node.code)
                if operator is None or not walk.unknown.isdisjoint(node.inputs):
                    raise RefusedNodesError(list(self._unknown_operators(node)))
                if walk.causes and node.code.endswith("_VARIABLE"):  # its value may come from what was refused
                    raise RefusedNodesError([])
                results = self._read_node(b, node, operator)
                for index, item in zip(node.outputs, results, strict=True):
                    if index not in given:
                        self._store(b, index, item)
        walk.finish()
        b.source = caller

    def look_up(self, index: int) -> SourceValue:
        if index not in self.items:
            tensor = self.subgraph.tensor(index)
            require(tensor.has_data, f"the tensor {tensor.name} has no data, and no operator makes it")
            self.items[index] = tensor.constant()
        return self.items[index]

    def _read_node(self, b: Builder, node: SourceNode, operator: TfliteOperator) -> list[SourceValue]:
        require_known(node.table)
        settings = operator.settings(self.dialect.schema, node)
        activation = None if ACTIVATION in operator.signature.attributes else settings.pop(ACTIVATION, None)
        results = operator.call(b, self._operands(b, node, operator), settings, NodeContext(self, node))
        if activation is not None:
            results = [fused(b, as_value(results[0], "its result"), activation, node.code)]
        count = len(results) - len(operator.state)
        require(len(node.outputs) == count, f"it has {len(node.outputs)} outputs, but gives {count}")
        for position, item in zip(operator.state, results[count:], strict=True):
            index = node.inputs[position] if position < len(node.inputs) else ABSENT
            if index != ABSENT and self.subgraph.tensor(index).table.is_variable:
                self.items[index] = quantization.stored(b, as_value(item, "its state"), self.subgraph.tensor(index))
        return results[:count]

    def _operands(self, b: Builder, node: SourceNode, operator: TfliteOperator) -> list[SourceValue | None]:
        items = [self._operand(b, index, position, operator) for position, index in enumerate(node.inputs)]
        if operator.numbers == "raw" or not node.outputs:
            return items
        result = self.subgraph.tensor(node.outputs[0])
        for position, (index, item) in enumerate(zip(node.inputs, items, strict=True)):
            if not isinstance(item, Value) or (tensor := self.subgraph.tensor(index)).quant is None:
                continue
            require(not item.is_float, f"the tensor {tensor.name} is declared as {tensor.kind}, but is {item.type}")
            if item.dtype.itemsize > 2 and operator.numbers != "weights":
                continue  # wide integers are scaled only as biases; elsewhere they are sizes and indices
            if operator.numbers == "weights" and result.kind == "FLOAT32" and item.is_constant:
                items[position] = quantization.hybrid_weights(b, item, tensor)
            elif operator.numbers != "copies" or not quantization.copies_as_stored(tensor, item, result):
                items[position] = quantization.real(b, item, tensor)
        return items

    def _operand(self, b: Builder, index: int, position: int, operator: TfliteOperator) -> SourceValue | None:
        if index == ABSENT:
            return None
        tensor = self.subgraph.tensor(index)
        if index in self.items or not tensor.table.is_variable or tensor.has_data:
            return self.look_up(index)
        if operator.whole_sequence and position in operator.state:
            b.note(
                f"the state {tensor.name} starts at zero in every run, as after reset_all_variables(); "
                "to carry it between runs, name it with --input"
            )
            return None
        if self.callers:
            raise UnsupportedError("a variable tensor within a subgraph")
        type = TensorType(tensor.dtype, tensor.declared_shape(), tensor.quant)
        self.items[index] = self.state.add(index, tensor.name, type)
        return self.items[index]

    def _store(self, b: Builder, index: int, item: SourceValue) -> None:
        tensor = self.subgraph.tensor(index)
        if isinstance(item, Value):
            item = quantization.stored(b, item, tensor)
            # What a subgraph gives is named by the operator that calls it.
            if item.name is None and not (self.callers and index in self.subgraph.outputs):
                item.name = tensor.table.name or None
        elif isinstance(item, Complex):
            require(tensor.kind.startswith("COMPLEX"), f"its complex result is declared as {tensor.kind}")
        self.items[index] = item

    def _unknown_operators(self, node: SourceNode) -> Iterator[Cause]:
        for inner in self.model.nodes_within(node):
            if self.dialect.find(inner.code) is None:
                yield why_unsupported(inner.code), inner.label
