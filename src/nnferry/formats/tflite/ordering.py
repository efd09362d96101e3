"""Keep each DEQUANTIZE of weights in the same partition of XNNPACK as the layer that reads it.

The runtime would put them all in the first. Their results then get room in the arena, which every resize copies.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Table = Mapping[str, Any]

ORDERING = "model_control_dependencies"
_VERSION = 1


def control_dependencies(model: Table) -> bytes | None:
    """The content of that metadata, if the model needs it."""
    graphs = model["subgraphs"]
    if not any("shape_signature" in graph["tensors"][index] for graph in graphs for index in graph.get("inputs", ())):
        return None
    widening = {index for index, code in enumerate(model["operator_codes"]) if code.get("builtin_code") == "DEQUANTIZE"}
    edges = [list(_edges(graph, widening)) for graph in graphs]
    # An operator's number is signed, and so stored doubled.
    numbers = (n for own in edges for n in (len(own), *(2 * operator for edge in own for operator in edge)))
    return b"".join(map(_varint, (_VERSION, len(graphs), *numbers))) if any(edges) else None


def _edges(graph: Table, widening: set[int]) -> Iterator[tuple[int, int]]:
    """From what gives a layer its data, to what widens its weights."""
    makers: dict[int, int] = {}
    waiting: dict[int, int] = {}
    for position, operator in enumerate(graph.get("operators", ())):
        inputs: Sequence[int] = list(operator.get("inputs", ()))
        if operator.get("opcode_index", 0) in widening and graph["tensors"][inputs[0]].get("buffer"):
            waiting[operator["outputs"][0]] = position
            continue
        widened = [waiting.pop(index) for index in inputs if index in waiting]
        yield from ((makers[index], weights) for weights in widened for index in inputs if index in makers)
        makers.update(dict.fromkeys(operator["outputs"], position))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
