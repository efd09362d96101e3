"""Read a frozen GraphDef or a SavedModel, without TensorFlow."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader import frames, linking
from nnferry.formats.tensorflow.reader.advice import refuse
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.interface import PLACEHOLDERS, Interface, choose_interface
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.formats.tensorflow.reader.ops import OPERATORS
from nnferry.formats.tensorflow.reader.placeholders import InputTyper
from nnferry.formats.tensorflow.reader.tensors import symbolic_shape
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, Variable, poisons_in
from nnferry.formats.tensorflow.reader.walk import VARIABLES, Walker
from nnferry.ir import Builder, Graph, Model, TensorType, Value, dims
from nnferry.options import ReadOptions

STATE_INPUT, STATE_OUTPUT = "_in", "_out"  # after an assigned variable's name


def operators() -> list[str]:
    control = (*linking.CALLS, *linking.LOOPS, *linking.CONDITIONALS, *linking.CASES, *frames.OPERATOR_NAMES)
    return sorted({*OPERATORS, *control, *VARIABLES, *PLACEHOLDERS, "Const", "IdentityN", "NoOp", "Assert"})


def read(path: Path, options: ReadOptions) -> Model:
    source = Source(path, options.signature)
    interface = choose_interface(source, options)
    state: list[SourceNode] = []
    while True:
        # Reading a variable comes before learning that it is assigned, so a model with state is built again.
        attempt = _Attempt(source, interface, options, state)
        assigned = [step for step, variable in attempt.variables.items() if variable.is_assigned and step not in state]
        if not assigned:
            return attempt.finish()
        state = sorted([*state, *assigned], key=lambda step: step.name)


class _Attempt:
    """The graph as it is if the variables in `state` are the only ones assigned."""

    def __init__(self, source: Source, interface: Interface, options: ReadOptions, state: list[SourceNode]) -> None:
        self._source, self._interface, self._state = source, interface, state
        self.graph = Graph()
        self.variables: dict[SourceNode, Variable] = {}
        function, wanted = interface.function, frozenset(range(len(interface.outputs)))
        typer, needed = InputTyper(source, function, options, self.graph), function.plan(wanted).arguments
        arguments: list[SourceValue | None] = []
        for position, (name, tensor) in enumerate(interface.inputs.items()):
            try:
                is_input = position in needed or name in interface.kept
                arguments.append(self.graph.add_input(typer.type_of(name, tensor), name) if is_input else None)
            except UnsupportedError as error:
                arguments.append(Poison((), str(error), tensor[0]))
        for step in state:
            self._variable(step)
        walker = Walker(source.document, self._variable)
        self._results = walker.run(Builder(self.graph), function, arguments, wanted)
        self._source_ops = sum(step.op != "Const" for step in walker.visited)

    def _variable(self, step: SourceNode) -> Variable:
        if step not in self.variables:
            value: Value | Poison
            try:
                value = self._state_input(step) if step in self._state else self._saved_value(step)
            except UnsupportedError as error:
                value = Poison((), str(error), step)
            self.variables[step] = Variable(value, step.op != "VarHandleOp", step in self._state)
        return self.variables[step]

    def _saved_value(self, step: SourceNode) -> Value:
        value = self._source.saved_value(step)
        if value is None:
            raise UnsupportedError("a variable with no saved value (freeze the graph, or export a SavedModel)")
        dtype, declared = attribute(step, "dtype", "DType"), symbolic_shape(attribute(step, "shape", "PartialShape"))
        shape = declared or value.shape
        if dtype != value.dtype or len(shape) != value.rank or any(map(dims.surely_different, shape, value.shape)):
            raise InvalidModelError(f"{step} is {TensorType(dtype, shape)}, but its saved value is {value.type}")
        value.name = step.name
        return value

    def _state_input(self, step: SourceNode) -> Value:
        saved, shape = self._source.saved_value(step), symbolic_shape(attribute(step, "shape", "PartialShape"))
        shape = saved.shape if shape is None and saved is not None else shape
        if shape is None:
            raise UnsupportedError("an assigned variable of unknown rank")
        start = "its initial value" if saved is None else "its saved value" if saved.array().any() else "zeros"
        first, last = step.name + STATE_INPUT, step.name + STATE_OUTPUT
        self.graph.note(f"the variable {step.name} is state: feed {first} with {start}, then with each run's {last}")
        return self.graph.add_input(TensorType(attribute(step, "dtype", "DType"), shape), first)

    def _outputs(self) -> dict[str, SourceValue]:
        outputs = dict(zip(self._interface.outputs, self._results.values(), strict=True))
        outputs |= {step.name + STATE_OUTPUT: self.variables[step] for step in self._state}
        return {name: datum.value if isinstance(datum, Variable) else datum for name, datum in outputs.items()}

    def finish(self) -> Model:
        graph, outputs = self.graph, self._outputs()
        if poisons := poisons_in(outputs.values()):
            refuse(poisons, self._interface, f"{self._source.path} holds what nnferry cannot convert")
        for name, value in outputs.items():
            if not isinstance(value, Value):
                raise UnsupportedError(f"the output {name} is complex or a list; choose real tensors with --output")
            graph.add_output(value, name)
        for node in reversed(graph):
            graph.remove_if_unused(node)
        kept = self._interface.kept | {step.name + STATE_INPUT for step in self._state}
        graph.inputs = [value for value in graph.inputs if value.uses or value.name in kept]
        return Model([graph], self._source_ops)
