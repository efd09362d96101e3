"""Layers that round their inputs to 8 bits as the model runs, and multiply integers."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Graph, Node
from nnferry.ops.quantization import is_dynamic


def settle_dynamic_layers(graph: Graph, where: str, has_kernel: Callable[[Node], bool]) -> None:
    """Weights stop asking for an integer kernel unless every layer that reads them has one."""
    for node in graph.all_nodes():
        if node.op == "dequantize" and is_dynamic(node.output):
            users = node.output.uses
            if not all(position == 1 and has_kernel(user) for user, position in users):
                node.attrs = {"params": node.attrs["params"]._replace(dynamic=False)}
                graph.note(f"some dynamically quantised layers keep 8-bit weights but compute in float {where}")


def has_dynamic_layers(graph: Graph) -> bool:
    return any(node.op == "dequantize" and is_dynamic(node.output) for node in graph.all_nodes())
