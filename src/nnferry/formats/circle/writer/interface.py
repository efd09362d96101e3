"""Give a graph inputs and outputs that onert can bind, or refuse it."""

from __future__ import annotations

from nnferry.backend.retype import retype
from nnferry.backend.rules.dtype import WIDER_INTEGERS
from nnferry.errors import UnsupportedError
from nnferry.formats.circle.writer.ops.casts import BYTES
from nnferry.formats.circle.writer.ops.movement import COMPUTED
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, INT8, Builder, Graph, Value

_MAX_RANK = 6
_FLOATS = (FLOAT16, FLOAT64)


def check_interface(graph: Graph) -> None:
    inputs = [(f"input {value.name}", value) for value in graph.inputs]
    outputs = [(f"output {name}", value) for name, value in zip(graph.output_names, graph.outputs, strict=True)]
    faults = [f"{label} {fault}" for label, value in (*inputs, *outputs) if (fault := _fault(value))]
    faults += [f"{label} is a scalar" for label, value in inputs if value.rank == 0]
    faults += [f"{label} is empty" for label, value in inputs if 0 in value.shape]
    if faults:
        raise UnsupportedError(
            f"Circle's runtime, onert, cannot bind this model's tensors: {'; '.join(faults)}. Write another format, "
            "change the model (a scalar input can be a vector of one element), or cut it with --input or --output"
        )


def _fault(value: Value) -> str | None:
    if value.rank > _MAX_RANK:
        return f"has {value.rank} axes, and the limit is {_MAX_RANK}"
    if value.dtype in BYTES and 0 in value.shape:
        return f"is an empty tensor of {value.dtype.name}"
    return None if value.dtype in (*COMPUTED, *WIDER_INTEGERS, *_FLOATS) else f"is {value.dtype.name}"


def widen_interface(graph: Graph) -> None:
    """Store each type that onert lacks as one that it has."""
    if retype(graph, dict.fromkeys(_FLOATS, FLOAT32)):
        graph.note("float16 and float64 values, inputs and outputs included, are float32: onert has no other float")
    b = Builder(graph, graph.sink.next)
    for value in graph.inputs:
        if value.dtype in WIDER_INTEGERS and value.dtype != INT8:  # the Python binding fails on a uint8 input
            uses = list(value.uses)
            declared = value.dtype
            value.type = value.type.with_dtype(WIDER_INTEGERS[declared])
            graph.note(f"input {value.name} is {value.dtype.name}: onert cannot be fed {declared.name}")
            narrowed = b.cast(value, dtype=declared)
            for node, position in uses:
                node.set_input(position, narrowed)
    for position, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        if value.dtype in WIDER_INTEGERS and value.dtype not in BYTES:
            graph.sink.set_input(position, Builder(graph).cast(value, dtype=WIDER_INTEGERS[value.dtype]))
            graph.note(f"output {name} is {WIDER_INTEGERS[value.dtype].name}: onert has no {value.dtype.name}")


def isolate_outputs(graph: Graph) -> None:
    """Give each output a tensor that nothing else reads: onert reuses a tensor's memory after its last reader."""
    for nested in graph.graphs():
        for position, (value, name) in enumerate(zip(nested.outputs, nested.output_names, strict=True)):
            is_the_input = nested is graph and value in graph.inputs and value.name == name
            if not is_the_input and (value.producer is None or len(value.uses) > 1):
                nested.sink.set_input(position, Builder(nested, source=name).identity(value))
