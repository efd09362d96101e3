"""Copy a model, so that several targets can each rewrite their own."""

from __future__ import annotations

import copy
from typing import Any

from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.model import Model


def clone(model: Model) -> Model:
    """Only the weights' data and the types are shared, and those never change.

    Passes go by the order of a value's uses and by which constants are one, so every link is kept as it is:
    the copy is written to the same bytes as the original.
    """
    cloner = _Cloner()
    graphs = list(map(cloner.twin, model.graphs))
    cloner.relink()
    return model._replace(graphs=graphs)


class _Cloner:
    """It works through a list, since a graph's chain of links is far deeper than Python's stack."""

    def __init__(self) -> None:
        self._twins: dict[Value | Node | Graph, Any] = {}
        self._unlinked: list[Value | Node | Graph] = []

    def twin(self, item: Any) -> Any:
        if not isinstance(item, (Value, Node, Graph)):
            return item
        if item not in self._twins:
            self._twins[item] = copy.copy(item)
            self._unlinked.append(self._twins[item])
        return self._twins[item]

    def relink(self) -> None:
        while self._unlinked:
            item = self._unlinked.pop()
            if isinstance(item, Value):
                self._relink_value(item)
            elif isinstance(item, Node):
                self._relink_node(item)
            else:
                self._relink_graph(item)

    def _relink_value(self, value: Value) -> None:
        value.graph = self.twin(value.graph)
        value.producer = self.twin(value.producer)
        value.uses = {(self.twin(node), position): None for node, position in value.uses}
        if value.derived is not None:
            value.derived = {
                tuple(map(self.twin, key)): list(map(self.twin, results)) for key, results in value.derived.items()
            }

    def _relink_node(self, node: Node) -> None:
        node.graph = self.twin(node.graph)
        node.previous = self.twin(node.previous)
        node.next = self.twin(node.next)
        node.inputs = list(map(self.twin, node.inputs))
        node.outputs = list(map(self.twin, node.outputs))
        node.attrs = {name: self.twin(attribute) for name, attribute in node.attrs.items()}

    def _relink_graph(self, graph: Graph) -> None:
        graph.sink = self.twin(graph.sink)
        graph.owner = self.twin(graph.owner)
        graph.inputs = list(map(self.twin, graph.inputs))
        graph.output_names = list(graph.output_names)
        graph.notes = list(graph.notes)
        graph.states = list(graph.states)
