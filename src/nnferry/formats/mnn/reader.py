"""Read an MNN model. Its meaning is what the runtime's CPU backend computes."""

from __future__ import annotations

from pathlib import Path

import nnferry.formats.mnn.reading.operators.everything
import nnferry.ops  # noqa: F401
from nnferry.errors import InvalidModelError
from nnferry.formats.mnn.reading.interface import Interface
from nnferry.formats.mnn.reading.items import Tagged, as_value
from nnferry.formats.mnn.reading.model import Model
from nnferry.formats.mnn.reading.registry import OPERATORS
from nnferry.formats.mnn.reading.walk import RefusedStepsError, Scope
from nnferry.ir import Builder, Graph
from nnferry.options import ReadOptions
from nnferry.refusals import Refusals


def operators() -> list[str]:
    return sorted([*OPERATORS, "Input"])


def read(path: Path, options: ReadOptions) -> Graph:
    try:
        return _read(Model(path), options)
    except RefusedStepsError as error:
        refusals = Refusals()
        for reason, step in error.refused:
            refusals.add(reason, step)
        refusals.raise_if_any(f"{path} has operators that cannot be converted")
        raise
    except InvalidModelError as error:
        cause = "cannot take the given inputs" if options.inputs else "is not a valid MNN model"
        raise InvalidModelError(f"{path} {cause}: {error}") from None


def _read(model: Model, options: ReadOptions) -> Graph:
    interface = Interface(model, options)
    inputs, outputs = interface.inputs | interface.cuts, list(interface.outputs.values())
    if interface.cuts or options.outputs:
        needed = {slot for step in model.main.plan(outputs, inputs.values()) for slot in step.inputs}.union(outputs)
        inputs = {name: slot for name, slot in inputs.items() if slot in needed or name in options.inputs}

    graph = Graph()
    b, given = Builder(graph), {}
    for name, slot in inputs.items():
        value = graph.add_input(interface.input_type(name, slot), name)
        held = b.cast(value, dtype=interface.held_type(name, slot, value.type).dtype)
        given[slot] = Tagged(held, interface.layout(slot))
    results = Scope(model, model.main).run(b, given, outputs)

    for name, result in zip(interface.outputs, results, strict=True):
        graph.add_output(as_value(result.item, f"output {name}"), name)
    for node in reversed(graph):
        graph.remove_if_unused(node)
    graph.metadata["source_ops"] = str(model.operator_count)
    if model.net.bizCode:
        graph.metadata["biz_code"] = model.net.bizCode
    return graph
