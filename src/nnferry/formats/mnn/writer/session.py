"""What the Session API cannot run. It fixes every size before it sees the inputs, and knows no subgraphs."""

from __future__ import annotations

from collections.abc import Iterator

from nnferry.backend.half.hazards import layer_name
from nnferry.ir import Graph, Node, Value
from nnferry.passes.dependence import data_dependent

_MODULES = {"if": "branches", "while": "loops", "nonzero": "finds elements", "mnn.nms": "suppresses boxes"}
_SIZE_OPERANDS = {
    "reshape": [1], "slice": [1, 2], "pad": [1], "tile": [1], "broadcast_to": [1], "range": [0, 1, 2], "resize": [1],
    "top_k_any_ties": [1], "random_uniform": [0], "random_normal": [0],
}  # fmt: skip


def note_module_api(graph: Graph) -> None:
    if reason := next(_reasons(graph), None):
        graph.note(f"run it with MNN's Module API: a Session cannot, since {reason}")


def _reasons(graph: Graph) -> Iterator[str]:
    from_data = data_dependent(graph)
    for node in graph:
        if obstacle := _obstacle(node, from_data):
            yield f"{layer_name(node)} {obstacle}"
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        if value in graph.inputs and value.name == name:
            yield f"it does not keep an input's values, and {name} is an output too"


def _obstacle(node: Node, from_data: set[Value]) -> str | None:
    is_sized_by_data = any(node.inputs[position] in from_data for position in _SIZE_OPERANDS.get(node.op, ()))
    return "takes its sizes from the data" if is_sized_by_data else _MODULES.get(node.op)
