"""Read a TFLite model, or one in a dialect of the format."""

from __future__ import annotations

from pathlib import Path

from nnferry.formats.tflite.metadata import with_metadata
from nnferry.formats.tflite.reader.interface import Interface
from nnferry.formats.tflite.reader.model import SourceModel
from nnferry.formats.tflite.reader.plan import Plan
from nnferry.formats.tflite.reader.refusals import cut_around, refuse_strings
from nnferry.formats.tflite.reader.state import Variables
from nnferry.formats.tflite.reader.table import TFLITE, Dialect, as_value
from nnferry.formats.tflite.reader.walk import Walker
from nnferry.frontend.context import RefusedNodesError, reading
from nnferry.frontend.cut import prune
from nnferry.ir import Builder, Graph, Model, Value
from nnferry.options import ReadOptions
from nnferry.passes.dynamic_layers import settle_dynamic_layers
from nnferry.support.refusals import refusal
from nnferry.wire.mapped import map_file


def operators() -> list[str]:
    return TFLITE.operators()


def read(path: Path, options: ReadOptions, dialect: Dialect = TFLITE) -> Model:
    with reading(path, dialect.title, options):
        source = SourceModel(dialect.schema, map_file(path))
        interface = Interface(source, options)
        entries = ((entry.name or "", source.buffers[entry.buffer].tobytes()) for entry in source.root.metadata or ())
        is_whole = interface.subgraph.index == 0 and not (interface.cuts or options.outputs)
        inputs = (interface.inputs | interface.cuts).values()
        plan = Plan(source, interface.subgraph, inputs, list(interface.outputs.values()), with_effects=False)
        try:
            refuse_strings(dialect, source, plan)
            model = _read(dialect, source, interface, plan, options)
        except RefusedNodesError as error:
            advice = cut_around(source, plan, list(interface.outputs.values()), error.causes)
            raise refusal(f"{path} has operators that cannot be converted", error.causes, advice) from None
        if not options.approximate:
            settle_dynamic_layers(model.graph, "with --no-approximate", lambda node: False)
        return with_metadata(model, entries, path, is_whole)


def _read(dialect: Dialect, model: SourceModel, interface: Interface, plan: Plan, options: ReadOptions) -> Model:
    subgraph = interface.subgraph
    inputs = interface.inputs | interface.cuts
    outputs = interface.outputs
    is_cut = bool(interface.cuts or options.outputs)

    graph = Graph()
    walker = Walker(dialect, model, subgraph, Variables(graph, outputs))
    for name, index in inputs.items():
        if not is_cut or index in plan.needed or name in options.inputs:
            walker.items[index] = value = graph.add_input(interface.input_type(name, index), name)
            if name in interface.cuts and subgraph.tensor(index).table.is_variable:
                walker.state.inputs[index] = value
    walker.run(Builder(graph), plan)

    for name, index in outputs.items():
        graph.add_output(as_value(walker.look_up(index), f"output {name}"), name)
    final = (*walker.items.items(), *walker.resources.items())
    walker.state.close({key: item for key, item in final if isinstance(item, Value)})
    prune(graph)
    _note_other_signatures(graph, interface, options)
    return Model([graph], model.operator_count)


def _note_other_signatures(graph: Graph, interface: Interface, options: ReadOptions) -> None:
    if options.signature is None and len(interface.signatures) > 1:
        graph.note(
            f"the model has the signatures {', '.join(interface.signatures)}; "
            f"this is {interface.signature or 'its first subgraph'}, and --signature chooses another"
        )
