"""Read a TFLite model, or one in a dialect of the format."""

from __future__ import annotations

from pathlib import Path

import nnferry.formats.tflite.reader.ops
import nnferry.ops  # noqa: F401
from nnferry.errors import InvalidModelError
from nnferry.formats.tflite.reader.interface import Interface
from nnferry.formats.tflite.reader.model import Dialect, SourceModel
from nnferry.formats.tflite.reader.plan import Plan
from nnferry.formats.tflite.reader.state import State
from nnferry.formats.tflite.reader.table import OPERATORS, as_value
from nnferry.formats.tflite.reader.walk import RefusedStepsError, Scope
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.ir import Builder, Graph, Model, Value
from nnferry.options import ReadOptions
from nnferry.support.refusals import Refusals
from nnferry.wire.mapped import map_file

TFLITE = Dialect("TFLite", SCHEMA, OPERATORS)


def operators() -> list[str]:
    return OPERATORS.names()


def read(path: Path, options: ReadOptions, dialect: Dialect = TFLITE) -> Model:
    try:
        return _read(SourceModel(dialect, map_file(path)), options)
    except RefusedStepsError as error:
        refusals = Refusals()
        for reason, step in error.refused:
            refusals.add(reason, step)
        refusals.raise_if_any(f"{path} has operators that cannot be converted")
        raise
    except InvalidModelError as error:
        cause = "cannot take the given inputs" if options.inputs else f"is not a valid {dialect.name} model"
        raise InvalidModelError(f"{path} {cause}: {error}") from None


def _read(model: SourceModel, options: ReadOptions) -> Model:
    interface = Interface(model, options)
    subgraph, inputs, outputs = interface.subgraph, interface.inputs | interface.cuts, interface.outputs
    plan = Plan(model, subgraph, inputs.values(), list(outputs.values()), with_effects=False)
    is_cut = bool(interface.cuts or options.outputs)

    graph = Graph()
    scope = Scope(model, subgraph, State(graph, outputs))
    for name, index in inputs.items():
        if not is_cut or index in plan.needed or name in options.inputs:
            scope.items[index] = value = graph.add_input(interface.input_type(name, index), name)
            if name in interface.cuts and subgraph.tensor(index).table.is_variable:
                scope.state.inputs[index] = value
    scope.run(Builder(graph), plan)

    for name, index in outputs.items():
        graph.add_output(as_value(scope.look_up(index), f"output {name}"), name)
    final = (*scope.items.items(), *scope.resources.items())
    scope.state.close({key: item for key, item in final if isinstance(item, Value)})
    for node in reversed(graph):
        graph.remove_if_unused(node)
    _note_what_is_left(graph, model, interface, options)
    return Model([graph], model.operator_count)


def _note_what_is_left(graph: Graph, model: SourceModel, interface: Interface, options: ReadOptions) -> None:
    if options.signature is None and len(interface.signatures) > 1:
        graph.note(
            f"the model has the signatures {', '.join(interface.signatures)}; "
            f"this is {interface.signature or 'its first subgraph'}, and --signature chooses another"
        )
    if any(entry.name == "TFLITE_METADATA" for entry in model.root.metadata or ()):
        graph.note("the source's TFLite metadata (labels, normalisation and the like) is not carried over")
