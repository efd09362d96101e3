"""Refusing a model that handles strings, and finding the cut that leaves refused operators out."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.formats.tflite.reader.model import ABSENT, SourceModel
from nnferry.formats.tflite.reader.plan import Plan
from nnferry.formats.tflite.reader.table import Dialect, why_unsupported
from nnferry.frontend.advice import advise_cut
from nnferry.frontend.context import RefusedNodesError
from nnferry.support.refusals import Cause


def refuse_strings(dialect: Dialect, model: SourceModel, plan: Plan) -> None:
    """Ahead of the walk, which cannot start from a string. Unknown operators are named too, so that one cut serves."""
    causes = [
        ("tensors of type STRING", node.label)
        for node in plan.nodes
        if any(plan.subgraph.tensor(i).table.type == "STRING" for i in (*node.inputs, *node.outputs) if i != ABSENT)
    ]
    if causes:
        nodes = (inner for node in plan.nodes for inner in model.nodes_within(node))
        causes += [(why_unsupported(node.code), node.label) for node in nodes if dialect.find(node.code) is None]
        raise RefusedNodesError(causes)


def cut_around(model: SourceModel, plan: Plan, outputs: Sequence[int], causes: Sequence[Cause]) -> str:
    def shape_of(index: int) -> str:
        shape = plan.subgraph.tensor(index).declared_shape()
        return "x".join(str(size) if isinstance(size, int) else "?" for size in shape) or "SHAPE"

    labels = {label for _, label in causes}
    refused = [
        position
        for position, node in enumerate(plan.nodes)
        if any(inner.label in labels for inner in model.nodes_within(node))
    ]
    return advise_cut(plan.nodes, refused, outputs, lambda index: plan.subgraph.tensor(index).name, shape_of)
