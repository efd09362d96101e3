"""Run a graph's functions on symbolic data, which builds the IR's graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader import frames
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.control import run_branch, run_loop
from nnferry.formats.tensorflow.reader.nodes import (
    BRANCH,
    FORWARD,
    LOOP,
    POSITION,
    Function,
    SourceNode,
    Tensor,
    tensor_name,
)
from nnferry.formats.tensorflow.reader.stacking import only_stacks
from nnferry.formats.tensorflow.reader.table import TABLE, read_custom
from nnferry.formats.tensorflow.reader.tensors import read_tensor, type_name
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, TensorList, Variable, poisons_in
from nnferry.frontend.custom import CustomOperator
from nnferry.ir import INT32, Builder, Value
from nnferry.wire.proto_read import Document

REFERENCES = ("VariableV2", "Variable")
VARIABLES = ("VarHandleOp", *REFERENCES)
TABLES = tuple(
    name + version
    for name in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)

_MAX_NODES = 2_000_000  # a loop's body is read again whenever its types change, so nesting multiplies


class Walker:
    def __init__(self, document: Document, variable: Callable[[SourceNode], Variable]) -> None:
        self._document = document
        self._variable = variable
        self._nodes_run = 0
        self.visited: set[SourceNode] = set()

    def run(
        self, b: Builder, function: Function, arguments: Sequence[SourceValue | None], wanted: frozenset[int]
    ) -> dict[int, SourceValue]:
        """The wanted results by position. An argument that they do not need may be None."""
        known: dict[Tensor, SourceValue | None] = {tensor: arguments[at] for tensor, at in function.parameters.items()}
        outer_source = b.source
        for node, used in function.plan(wanted).nodes:
            operands = [known.get(tensor) for tensor in node.inputs]
            if node.op == LOOP:
                operands = [_marked_if_even(item, function, node, at) for at, item in enumerate(operands)]
            results = self._results(b, node, operands, used)
            if not isinstance(results, Poison):
                node.check_results(used, len(results))
            for position in used:
                result = results if isinstance(results, Poison) else results[position]
                if isinstance(result, Poison) and result.reason and result.node is None:
                    result = result._replace(node=node)
                known[node, position] = result
                if isinstance(result, Value) and result.name is None:
                    result.name = tensor_name((node, position))
        b.source = outer_source
        return {position: _present(known[function.results[position]]) for position in sorted(wanted)}

    def _results(
        self, b: Builder, node: SourceNode, operands: list[SourceValue | None], used: frozenset[int]
    ) -> Sequence[SourceValue | None] | Poison:
        if node.op == FORWARD:
            return operands
        self._nodes_run += 1
        if self._nodes_run > _MAX_NODES:
            raise UnsupportedError("the graph is too large, or its loops are nested too deeply").at(repr(node))
        self.visited.add(node)
        b.source = node.name if node.functions else repr(node)
        try:
            if node.op in (LOOP, BRANCH):
                results = (run_loop if node.op == LOOP else run_branch)(self.run, b, node, operands, used)
                if isinstance(results, Poison) and poisons_in(operands):
                    results = Poison((results, *_unknown_operators(node, used)))
            else:
                results = self._apply(b, node, list(map(_present, operands)), used)
        except UnsupportedError as error:
            results = Poison(poisons_in(operands), error.reason_at(b.source), node)
        except InvalidModelError as error:
            if node.functions or error.node == b.source:
                raise
            raise error.at(repr(node)) from None
        if isinstance(results, Poison) and node.assigns:
            for operand in operands:
                if isinstance(operand, Variable):
                    operand.value = results
                    operand.is_assigned = True
        return results

    def _apply(
        self, b: Builder, node: SourceNode, operands: list[SourceValue], used: frozenset[int]
    ) -> Sequence[SourceValue] | Poison:
        if node.op in VARIABLES or node.op in TABLES:
            return [self._variable(node)]
        if node.op == "Const":
            tensor = attribute(node, "value", "TensorProto")
            if type_name(tensor.dtype) != attribute(node, "dtype", "TypeName"):
                raise InvalidModelError("its value is not of its declared type")
            return [read_tensor(self._document, tensor)]
        if node.op == "Identity" and node.inputs and node.name == f"{node.inputs[0][0].name}/read":
            return operands[:1]  # TensorFlow 1's snapshot of a variable shares its memory, so it sees assignments
        if node.op == POSITION:
            return [b.value(position, INT32) for position in range(max(used) + 1)]
        if node.op == "Placeholder":
            node.check_results(used, 1)
        if node.op in frames.OPERATOR_NAMES:
            raise UnsupportedError("a tensor that exists only inside a loop or on one side of a condition")
        operator = TABLE.find(node.op)
        if operator is None:
            raise UnsupportedError(f"the operator {node.op}")
        if causes := poisons_in(operands):
            # The cut that leaves a table out lies after the operators that read it.
            is_lookup = node.op.startswith("LookupTable") and poisons_in(operands[:1])
            return Poison(causes, causes[0].reason, node) if is_lookup else Poison(causes)
        if isinstance(operator, CustomOperator):
            return read_custom(b, operator, node, operands)
        return operator.read(b, node, operands)


def _marked_if_even(item: SourceValue | None, function: Function, loop: SourceNode, at: int) -> SourceValue | None:
    """A loop's operand, marked as even if it is a list that must be."""
    if not isinstance(item, TensorList) or item.rows is not None or item.dtype is None:
        return item
    return item._replace(is_even=True) if only_stacks(function, loop, at) else item


def _unknown_operators(owner: SourceNode, used: frozenset[int]) -> Iterator[Poison]:
    """What the message must also list in functions that could not be run for want of their arguments."""
    wanted = (
        [frozenset({0}), frozenset(owner.needed_inputs(used))] if owner.op == LOOP else [used] * len(owner.functions)
    )
    for function, results in zip(owner.functions, wanted, strict=True):
        for node, needed in function.plan(results).nodes:
            if node.functions:
                yield from _unknown_operators(node, needed)
            elif node.op not in (FORWARD, POSITION, "Const", *VARIABLES, *TABLES) and TABLE.find(node.op) is None:
                yield Poison((), f"the operator {node.op}", node)


def _present(item: SourceValue | None) -> SourceValue:
    assert item is not None, "the plan left out a tensor that is needed"
    return item
