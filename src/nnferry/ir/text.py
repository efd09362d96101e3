"""The readable text form of a graph."""

from __future__ import annotations

from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.op import OPS

_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_Printer().lines(graph, "graph"))


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def lines(self, graph: Graph, title: str) -> list[str]:
        lines = [f"{title}({', '.join(map(self._declare, graph.inputs))}):"]
        for node in graph:
            lines.append(f"  {', '.join(map(self._declare, node.outputs))} = {node.op}({self._arguments(node)})")
            for name, subgraph in node.attrs.items():
                if isinstance(subgraph, Graph):
                    lines += [f"    {line}" for line in self.lines(subgraph, name)]
        labels = [f"{name}=" if name else "" for name in graph.output_names]
        results = [label + self._mention(value) for label, value in zip(labels, graph.outputs, strict=True)]
        return [*lines, f"  return {', '.join(results)}"]

    def _arguments(self, node: Node) -> str:
        defaults = OPS[node.op].defaults
        attrs = [
            f"{name}={value}"
            for name, value in node.attrs.items()
            if not isinstance(value, Graph) and (name not in defaults or defaults[name] != value)
        ]
        return ", ".join([*map(self._mention, node.inputs), *attrs])

    def _declare(self, value: Value) -> str:
        return f"{self._mention(value)}: {value.type}"

    def _mention(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.weights is not None:
            return str(value.array().tolist()) if value.weights.size <= _SHOWN_ELEMENTS else f"<{value.type}>"
        return f"%{value.name or self._numbers.setdefault(value, len(self._numbers))}"
