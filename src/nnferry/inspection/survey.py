"""Inspect a model: read it, count it, and try it against each target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats import TARGETS
from nnferry.formats.base import Format
from nnferry.inspection import costs
from nnferry.inspection.facts import Inspection
from nnferry.ir import Model
from nnferry.ir.clone import clone
from nnferry.options import WriteOptions
from nnferry.passes.optimize import optimize
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.source import Source, read_options
from nnferry.wire.mapped import closes_maps


@closes_maps
def inspect(
    model: str | PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
) -> Inspection:
    """A model's interface, operators, sizes and cost, and what blocks each target."""
    with Source.opened(Path(model), read_options(inputs, outputs, weights, signature)) as source:
        return _inspect(source)


def _inspect(source: Source) -> Inspection:
    try:
        as_read = source.read()
    except UnsupportedError as error:
        found = Inspection(source.label, source.format.name, source.size())
        found.blockers = {target.name: str(error) for target in TARGETS}
        found.notes.append("nothing can be counted until the model can be read; --input and --output cut it")
        return found
    found = measure(source, clone(as_read))
    found.blockers = _blockers(as_read)
    return found


def measure(source: Source, model: Model) -> Inspection:
    graph = model.graph
    remove_dead_nodes(graph)
    report, (layers, output_layers) = source.report(model), costs.layer_costs(graph)
    found = Inspection(report.source, report.format, report.bytes, report.ops, report.inputs, report.outputs)
    found.layers = layers
    found.output_layers = output_layers
    found.notes = graph.notes
    found.op_counts = dict(Counter(layer.type for layer in layers).most_common())
    found.parameters = costs.parameter_count(graph)
    found.largest_tensors = costs.largest_tensors(graph)
    if any(layer.multiply_accumulates is None for layer in layers):
        found.notes.append("the arithmetic depends on dynamic sizes; pin them with --input to count it")
    else:
        found.multiply_accumulates = sum(layer.multiply_accumulates or 0 for layer in layers)
        if costs.batch_sizes(graph):
            found.notes.append("counts are for a batch of 1")
    if any(node.subgraphs for node in graph):
        found.notes.append("a loop's body is counted once, and a conditional as both its branches")
    return found


def _blockers(model: Model) -> dict[str, str | None]:
    try:
        optimize(model.graph)
    except UnsupportedError as error:
        return {target.name: str(error) for target in TARGETS}
    return {target.name: _blocker(model, target) for target in TARGETS}


def _blocker(model: Model, target: Format) -> str | None:
    try:
        target.writer.lower(clone(model).graph, WriteOptions())
    except UnsupportedError as error:
        return str(error)
    return None
