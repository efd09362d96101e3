"""Read a Caffe model: a prototxt and a caffemodel."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.caffe.reader.interface import Network
from nnferry.formats.caffe.reader.model import Files
from nnferry.formats.caffe.reader.table import TABLE, objections, read_layer
from nnferry.formats.caffe.reader.tensors import Blobs
from nnferry.frontend.advice import advise_cut
from nnferry.frontend.cut import check_names, declared_input
from nnferry.ir import FLOAT32, Builder, Graph, Model
from nnferry.options import ReadOptions
from nnferry.support.refusals import refusal


def operators() -> list[str]:
    return sorted(["Input", *TABLE.names()])


def read(path: Path, options: ReadOptions) -> Model:
    files = Files.find(path, options.weights)
    description = files.description()
    network = Network(description.root)
    check_names(options, network.names())
    outputs = options.outputs or network.outputs()
    if not outputs:
        raise InvalidModelError("it has no outputs; choose some with --output")
    needed, inputs = network.between(options.inputs, outputs)

    if refused := {position: reasons for position, layer in enumerate(needed) if (reasons := list(objections(layer)))}:
        causes = [(reason, needed[position].title) for position, reasons in refused.items() for reason in reasons]
        advice = advise_cut(needed, refused, outputs)
        raise refusal(f"{files.prototxt} has layers that cannot be converted", causes, advice)

    graph = Graph()
    values = {
        name: graph.add_input(declared_input(options, name, FLOAT32, network.inputs.get(name)), name) for name in inputs
    }
    b, blobs = Builder(graph), Blobs(files.caffemodel, description)
    for layer in needed:
        b.source = layer.title
        try:
            results = read_layer(b, layer, blobs, [values[name] for name in layer.inputs])
        except (InvalidModelError, UnsupportedError) as error:
            raise error.at(layer.title) from None
        for top, result in zip(layer.outputs, results, strict=True):
            if not _is_cut(top, inputs, network):
                values[top] = result
    for name, value in values.items():  # a name belongs to the last of its in-place values
        if value.producer is not None:
            value.name = value.name or name
    for name in outputs:
        graph.add_output(values[name], name)
    _note_changes(graph, network)
    return Model([graph], network.count, [file for file in (files.prototxt, files.caffemodel) if file])


def _is_cut(name: str, inputs: list[str], network: Network) -> bool:
    return name in inputs and name not in network.inputs


def _note_changes(graph: Graph, network: Network) -> None:
    if network.dropped:
        graph.note(f"training layers are left out: {', '.join(layer.title for layer in network.dropped)}")
    for layer in network.sources:
        if layer.type != "Input":
            graph.note(f"{layer.title} became an input: any scaling, mean subtraction or cropping is now the caller's")
