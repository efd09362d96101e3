"""Read a frozen GraphDef or a SavedModel, without TensorFlow."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader import frames, linking
from nnferry.formats.tensorflow.reader.advice import refusal_of
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.interface import PLACEHOLDERS, Interface, choose_interface
from nnferry.formats.tensorflow.reader.loading import Loader
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.formats.tensorflow.reader.placeholders import InputTyper
from nnferry.formats.tensorflow.reader.table import TABLE
from nnferry.formats.tensorflow.reader.tensors import symbolic_shape
from nnferry.formats.tensorflow.reader.values import Poison, SourceValue, Table, Variable, poisons_in
from nnferry.formats.tensorflow.reader.walk import REFERENCES, TABLES, VARIABLES, Walker
from nnferry.frontend.cut import prune
from nnferry.ir import Builder, Graph, Model, State, TensorType, Value, dims
from nnferry.options import ReadOptions

STATE_INPUT, STATE_OUTPUT = "_in", "_out"  # after an assigned variable's name


def operators() -> list[str]:
    control = (*linking.CALLS, *linking.LOOPS, *linking.CONDITIONALS, *linking.CASES, *frames.OPERATOR_NAMES)
    return sorted(
        {*TABLE.names(), *control, *VARIABLES, *TABLES, *PLACEHOLDERS, "Const", "IdentityN", "NoOp", "Assert"}
    )


def read(path: Path, options: ReadOptions) -> Model:
    source = Source(path, options.signature)
    interface = choose_interface(source, options)
    state: list[SourceNode] = []
    while True:
        # Reading a variable comes before learning that it is assigned, so a model with state is built again.
        attempt = _Attempt(source, interface, options, state)
        assigned = [node for node, variable in attempt.variables.items() if variable.is_assigned and node not in state]
        if not assigned:
            return attempt.finish()
        state = sorted([*state, *assigned], key=lambda node: node.name)


class _Attempt:
    """The graph as it is if the variables in `state` are the only ones assigned."""

    def __init__(self, source: Source, interface: Interface, options: ReadOptions, state: list[SourceNode]) -> None:
        self._source = source
        self._loader = Loader(source)
        self._interface = interface
        self._state = state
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
        for node in state:
            self._variable(node)
        walker = Walker(source.document, self._variable)
        self._results = walker.run(Builder(self.graph), function, arguments, wanted)
        self._source_ops = sum(node.op != "Const" for node in walker.visited)

    def _variable(self, node: SourceNode) -> Variable:
        if node not in self.variables:
            value: Value | Table | Poison
            try:
                value = self._contents(node)
            except UnsupportedError as error:
                value = Poison((), str(error), node)
            self.variables[node] = Variable(value, node.op in REFERENCES, node in self._state)
        return self.variables[node]

    def _contents(self, node: SourceNode) -> Value | Table:
        if node.op not in TABLES:
            return self._state_input(node) if node in self._state else self._saved_value(node)
        if node in self._state:
            raise UnsupportedError("a lookup table that the model changes")
        return self._loader.table(node)

    def _saved_value(self, node: SourceNode) -> Value:
        value = self._loader.saved_value(node)
        if value is None:
            raise UnsupportedError("a variable with no saved value (freeze the graph, or export a SavedModel)")
        dtype, declared = attribute(node, "dtype", "DType"), symbolic_shape(attribute(node, "shape", "PartialShape"))
        shape = declared or value.shape
        if dtype != value.dtype or len(shape) != value.rank or any(map(dims.surely_different, shape, value.shape)):
            raise InvalidModelError(f"{node} is {TensorType(dtype, shape)}, but its saved value is {value.type}")
        value.name = node.name
        return value

    def _state_input(self, node: SourceNode) -> Value:
        saved, shape = self._loader.saved_value(node), symbolic_shape(attribute(node, "shape", "PartialShape"))
        shape = saved.shape if shape is None and saved is not None else shape
        if shape is None:
            raise UnsupportedError("an assigned variable of unknown rank")
        first, last = node.name + STATE_INPUT, node.name + STATE_OUTPUT
        self.graph.states.append(State(first, last, saved.weights if saved else None))
        advice = f"feed {first} with {_described(saved)}, then with each run's {last}"
        self.graph.note(f"the variable {node.name} is state: {advice}")
        return self.graph.add_input(TensorType(attribute(node, "dtype", "DType"), shape), first)

    def _outputs(self) -> dict[str, SourceValue]:
        outputs = dict(zip(self._interface.outputs, self._results.values(), strict=True))
        outputs |= {node.name + STATE_OUTPUT: self.variables[node] for node in self._state if node.op not in TABLES}
        return {name: item.value if isinstance(item, Variable) else item for name, item in outputs.items()}

    def finish(self) -> Model:
        graph, outputs = self.graph, self._outputs()
        if poisons := poisons_in(outputs.values()):
            raise refusal_of(poisons, self._interface, f"{self._source.path} holds what nnferry cannot convert")
        for name, value in outputs.items():
            if not isinstance(value, Value):
                raise UnsupportedError(f"the output {name} is complex or a list; choose real tensors with --output")
            graph.add_output(value, name)
        prune(graph)
        return Model([graph], self._source_ops)


def _described(saved: Value | None) -> str:
    if saved is None:
        return "its initial value"
    return "its saved value" if saved.array().any() else "zeros"
