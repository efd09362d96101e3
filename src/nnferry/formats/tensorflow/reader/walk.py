"""Run routines on symbolic data, which builds the IR's graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader import frames
from nnferry.formats.tensorflow.reader.attributes import attribute, plain_attributes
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
from nnferry.formats.tensorflow.reader.ops import OPERATORS
from nnferry.formats.tensorflow.reader.table import checked_operand
from nnferry.formats.tensorflow.reader.tensors import read_tensor, type_name
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, Variable, poisons_in
from nnferry.frontend.custom import find_custom
from nnferry.ir import INT32, Builder, Value
from nnferry.wire.proto_read import Document

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")

_MAX_STEPS = 2_000_000  # a loop's body is read again whenever its types change, so nesting multiplies


class Walker:
    def __init__(self, document: Document, variable: Callable[[SourceNode], Variable]) -> None:
        self._document = document
        self._variable = variable
        self._steps_run = 0
        self.visited: set[SourceNode] = set()

    def run(
        self, b: Builder, function: Function, arguments: Sequence[SourceValue | None], wanted: frozenset[int]
    ) -> dict[int, SourceValue]:
        """The wanted results by position. An argument that they do not need may be None."""
        known: dict[Tensor, SourceValue | None] = {tensor: arguments[at] for tensor, at in function.parameters.items()}
        outer_source = b.source
        for step, used in function.plan(wanted).steps:
            operands = [known.get(tensor) for tensor in step.inputs]
            results = self._results(b, step, operands, used)
            if not isinstance(results, Poison):
                step.check_results(used, len(results))
            for position in used:
                known[step, position] = result = results if isinstance(results, Poison) else results[position]
                if isinstance(result, Value) and result.name is None:
                    result.name = tensor_name((step, position))
        b.source = outer_source
        return {position: _present(known[function.results[position]]) for position in sorted(wanted)}

    def _results(
        self, b: Builder, step: SourceNode, operands: list[SourceValue | None], used: frozenset[int]
    ) -> Sequence[SourceValue | None] | Poison:
        if step.op == FORWARD:
            return operands
        self._steps_run += 1
        if self._steps_run > _MAX_STEPS:
            raise UnsupportedError(f"{step}: the graph is too large, or its loops are nested too deeply")
        self.visited.add(step)
        b.source = step.name if step.functions else repr(step)
        try:
            if step.op in (LOOP, BRANCH):
                results = (run_loop if step.op == LOOP else run_branch)(self.run, b, step, operands, used)
                if isinstance(results, Poison) and poisons_in(operands):
                    results = Poison((results, *_unknown_operators(step, used)))
            else:
                results = self._apply(b, step, list(map(_present, operands)), used)
        except UnsupportedError as error:
            results = Poison(poisons_in(operands), str(error).removeprefix(f"{b.source}: "), step)
        except InvalidModelError as error:
            if step.functions or str(error).startswith(b.source):
                raise
            raise type(error)(f"{step}: {error}") from None
        if isinstance(results, Poison) and step.assigns:
            for operand in operands:
                if isinstance(operand, Variable):
                    operand.value, operand.is_assigned = results, True
        return results

    def _apply(
        self, b: Builder, step: SourceNode, operands: list[SourceValue], used: frozenset[int]
    ) -> Sequence[SourceValue] | Poison:
        if step.op in VARIABLES:
            return [self._variable(step)]
        if step.op == "Const":
            tensor = attribute(step, "value", "TensorProto")
            if type_name(tensor.dtype) != attribute(step, "dtype", "TypeName"):
                raise InvalidModelError("its value is not of its declared type")
            return [read_tensor(self._document, tensor)]
        if step.op == "Identity" and step.inputs and step.name == f"{step.inputs[0][0].name}/read":
            return operands[:1]  # TensorFlow 1's snapshot of a variable shares its memory, so it sees assignments
        if step.op == POSITION:
            return [b.value(position, INT32) for position in range(max(used) + 1)]
        if step.op == "Placeholder":
            step.check_results(used, 1)
        if step.op in frames.OPERATOR_NAMES:
            raise UnsupportedError("a tensor that exists only inside a loop or on one side of a condition")
        if not _is_known(step.op):
            raise UnsupportedError(f"the operator {step.op}")
        if causes := poisons_in(operands):
            return Poison(causes)
        return OPERATORS[step.op].apply(b, step, operands) if step.op in OPERATORS else _apply_custom(b, step, operands)


def _is_known(op: str) -> bool:
    return op in OPERATORS or find_custom("tensorflow", op) is not None


def _apply_custom(b: Builder, step: SourceNode, operands: list[SourceValue]) -> list[Value]:
    custom = find_custom("tensorflow", step.op)
    assert custom is not None
    results = custom(b, [checked_operand(operand, "Value") for operand in operands], plain_attributes(step))
    if len(results) > 1 and step.has_unplaced_results:
        raise UnsupportedError("a custom operator with several results inside a function (convert a SavedModel)")
    return results


def _unknown_operators(owner: SourceNode, used: frozenset[int]) -> Iterator[Poison]:
    """What the message must also list in routines that could not be run for want of their arguments."""
    wanted = (
        [frozenset({0}), frozenset(owner.needed_inputs(used))] if owner.op == LOOP else [used] * len(owner.functions)
    )
    for function, results in zip(owner.functions, wanted, strict=True):
        for step, needed in function.plan(results).steps:
            if step.functions:
                yield from _unknown_operators(step, needed)
            elif step.op not in (FORWARD, POSITION, "Const", *VARIABLES) and not _is_known(step.op):
                yield Poison((), f"the operator {step.op}", step)


def _present(datum: SourceValue | None) -> SourceValue:
    assert datum is not None, "the plan left out a tensor that is needed"
    return datum
