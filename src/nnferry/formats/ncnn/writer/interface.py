"""The inputs and outputs that ncnn can hold, and what the app must know of them."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.formats.ncnn.param import End, blob_name
from nnferry.formats.ncnn.writer import releases
from nnferry.formats.ncnn.writer.batch import BatchPlan
from nnferry.ir import Graph, Model, Value
from nnferry.ir.model import TUNED
from nnferry.options import Release, format_release
from nnferry.support.refusals import Refusals

_HIGHEST_RANK = 5


def check(graph: Graph) -> None:
    refusals = Refusals()
    names = [*(x.name or "" for x in graph.inputs), *graph.output_names]
    for name, value in zip(names, (*graph.inputs, *graph.outputs), strict=True):
        if value.rank > _HIGHEST_RANK:
            refusals.add("more than four axes and a batch", name)
        elif 0 in value.shape:
            refusals.add("an empty tensor", name)
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        if value.name == name and value in graph.inputs:
            refusals.add("an output that is an input of the same name", name)
    refusals.raise_if_any("ncnn cannot take or give", "cut the graph with --input and --output")


def describe(graph: Graph, plan: BatchPlan) -> list[tuple[str, End]]:
    def end(side: str, position: int, value: Value) -> End:
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        return End(side, position, value.dtype.name, shape, plan.of_end(value))

    inputs = [(x.name or "", end("input", position, x)) for position, x in enumerate(graph.inputs)]
    return inputs + [
        (graph.output_names[position], end("output", position, y)) for position, y in enumerate(graph.outputs)
    ]


def note_how_to_call(model: Model, ends: Sequence[tuple[str, End]], needed: Release) -> None:
    note = model.graph.note
    for name, _ in ends:
        if blob_name(name) != name:
            note(f"ncnn cannot hold the name {name!r}, so the file has {blob_name(name)}")
    signed = [name for name, end in ends if end.side == "input" and end.dtype.startswith("int")]
    if signed:
        note(f"ncnn takes int32 for {', '.join(signed)}")
    if others := [name for name, end in ends if end.dtype != "float32" and name not in signed]:
        note(f"ncnn has float32 for {', '.join(others)}")
    if needed < releases.BATCHES and any(
        end.batch_axis is not None and end.shape[end.batch_axis] != 1 for _, end in ends
    ):
        note(f"a batch of more than 1 needs ncnn {format_release(releases.BATCHES)}")
    if dropped := [key for key in model.metadata if key != TUNED]:
        note(f"ncnn has no place for the metadata {', '.join(dropped)}")
