"""Read an MNN model. Its meaning is what the runtime's CPU backend computes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from nnferry.errors import Error, InvalidModelError
from nnferry.formats.mnn import FORMAT
from nnferry.formats.mnn.metadata import read_metadata, wants_low_memory
from nnferry.formats.mnn.reader.interface import Interface
from nnferry.formats.mnn.reader.model import NHWC, PACKED, SourceModel
from nnferry.formats.mnn.reader.shapeless import settle_shapes
from nnferry.formats.mnn.reader.table import TABLE
from nnferry.formats.mnn.reader.values import Tagged, as_value
from nnferry.formats.mnn.reader.walk import Walker
from nnferry.frontend.context import reading
from nnferry.frontend.cut import prune
from nnferry.ir import Builder, Graph, Model
from nnferry.ops.quantization import make_dynamic
from nnferry.options import ReadOptions


def operators() -> list[str]:
    return sorted([*TABLE.names(), "Input"])


def read(path: Path, options: ReadOptions) -> Model:
    with reading(path, FORMAT.title, options):
        return _read(SourceModel(path), options)


def _read(model: SourceModel, options: ReadOptions) -> Model:
    interface = Interface(model, options)
    graph = _with_likeliest_shapes(model, interface, partial(_build, model, interface, options))
    if wants_low_memory(model.net):
        make_dynamic(graph)
    return Model([graph], model.operator_count, FORMAT.companions(model.path), read_metadata(model.net))


def _with_likeliest_shapes(model: SourceModel, interface: Interface, build: Callable[..., Graph]) -> Graph:
    advice = "is left dynamic, though the file says 1 as MNNConvert's do; --input pins it"
    try:
        graph = settle_shapes(model, interface, partial(build, open_batch=False))
    except InvalidModelError:
        if interface.may_hide_size():
            with suppress(Error):
                general = build(open_batch=True)
                general.note(f"each input's first size {advice}")
                return general
        raise
    if interface.may_hide_batch():
        with suppress(Error):  # then the model works only for a batch of 1
            general = build(open_batch=True)
            if _follows_batch(general, graph):
                general.note(f"the batch size {advice}")
                return general
    return graph


def _follows_batch(general: Graph, single: Graph) -> bool:
    """A note would tell of a guess that a dynamic size made necessary."""
    pairs = zip(general.outputs, single.outputs, strict=True)
    follows = all(x.rank == y.rank > 0 and not isinstance(x.shape[0], int) for x, y in pairs)
    return follows and general.notes == single.notes


def _build(model: SourceModel, interface: Interface, options: ReadOptions, *, open_batch: bool) -> Graph:
    inputs, outputs = interface.inputs | interface.cuts, list(interface.outputs.values())
    if interface.cuts or options.outputs:
        needed = {slot for node in model.main.plan(outputs, inputs.values()) for slot in node.inputs}.union(outputs)
        inputs = {name: slot for name, slot in inputs.items() if slot in needed or name in options.inputs}

    graph = Graph()
    b, given = Builder(graph), {}
    for name, slot in inputs.items():
        value = graph.add_input(interface.input_type(name, slot, open_batch), name)
        stored = b.cast(value, dtype=interface.storage_type(name, slot, value.dtype))
        given[slot] = Tagged(stored, interface.layout(slot))
    results = Walker(model, model.main).run(b, given, outputs)

    has_nhwc_input = any(tensor.layout == NHWC for tensor in given.values())
    for name, result in zip(interface.outputs, results, strict=True):
        graph.add_output(as_value(result.item, f"output {name}"), name)
        if has_nhwc_input and result.layout == PACKED and graph.outputs[-1].rank > 2:
            graph.note(f"output {name} is NC4HW4 in the source, so it is channels-first, though an input is NHWC")
    for name in interface.absent_outputs:
        graph.note(f"the file lists an output {name} that nothing writes, so it is left out, as in MNN")
    prune(graph)
    return graph
