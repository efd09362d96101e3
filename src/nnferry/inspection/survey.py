"""Inspect a model: read it, count it, and try it against each target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats import TARGETS, writer_for
from nnferry.inspection import costs
from nnferry.inspection.facts import Inspection
from nnferry.ir import Graph
from nnferry.options import WriteOptions
from nnferry.passes.optimize import optimize
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.source import Source, read_options


def inspect(
    model: str | PathLike[str],
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
) -> Inspection:
    """A model's interface, operators, sizes and cost, and what blocks each target."""
    source = Source.at(Path(model), read_options(inputs, outputs, weights, signature))
    try:
        found = measure(source)
    except UnsupportedError as error:
        found = Inspection(source.label, source.format, source.report(Graph()).bytes)
        found.blockers = dict.fromkeys(TARGETS, str(error))
        found.notes.append("nothing can be counted until the model can be read; --input and --output cut it")
    else:
        found.blockers = {target: _blocker(source, target) for target in TARGETS}
    return found


def measure(source: Source) -> Inspection:
    graph = source.read()
    remove_dead_nodes(graph)
    report, (layers, output_layers) = source.report(graph), costs.layer_costs(graph)
    found = Inspection(report.source, report.format, report.bytes, report.ops, report.inputs, report.outputs)
    found.layers, found.output_layers, found.notes = layers, output_layers, graph.notes
    found.op_counts = dict(Counter(layer.type for layer in layers).most_common())
    found.parameters, found.largest_tensors = costs.parameter_count(graph), costs.largest_tensors(graph)
    if any(layer.multiply_accumulates is None for layer in layers):
        found.notes.append("the arithmetic depends on dynamic sizes; pin them with --input to count it")
    else:
        found.multiply_accumulates = sum(layer.multiply_accumulates or 0 for layer in layers)
        if costs.batch_sizes(graph):
            found.notes.append("counts are for a batch of 1")
    if any(node.subgraphs for node in graph):
        found.notes.append("a loop's body is counted once, and a conditional as both its branches")
    return found


def _blocker(source: Source, target: str) -> str | None:
    graph = source.read()
    try:
        optimize(graph)
        writer_for(target).lower(graph, WriteOptions())
    except UnsupportedError as error:
        return str(error)
    return None
