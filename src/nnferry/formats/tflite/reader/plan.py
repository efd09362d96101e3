"""Which of a subgraph's operators its outputs need. The file lists them in the order in which they run."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnferry.formats.tflite.reader.model import ABSENT, SourceModel, SourceNode, Subgraph
from nnferry.frontend.cut import needed_nodes
from nnferry.ir import require


class Plan:
    """Walked back from `outputs` and no further than `inputs`.

    Assignments to resource variables are kept if `with_effects` is set, or if a needed operator reads a variable.
    """

    def __init__(
        self,
        model: SourceModel,
        subgraph: Subgraph,
        inputs: Collection[int],
        outputs: Sequence[int],
        with_effects: bool,
    ) -> None:
        self.subgraph = subgraph
        self._model = model
        self._given = set(inputs)
        self._check_definitions()
        self.nodes, self.needed = self._walk_back(outputs, with_effects)
        if not with_effects and any(touches(model, node, "READ_VARIABLE") for node in self.nodes):
            self.nodes, self.needed = self._walk_back(outputs, with_effects=True)

    def _walk_back(self, outputs: Sequence[int], with_effects: bool) -> tuple[list[SourceNode], set[int]]:
        def is_kept_assignment(node: SourceNode) -> bool:
            return with_effects and touches(self._model, node, "ASSIGN_VARIABLE")

        nodes = needed_nodes(self.subgraph.nodes, outputs, self._given, is_kept_assignment)
        return nodes, {index for node in nodes for index in node.inputs if index != ABSENT}.union(outputs)

    def _check_definitions(self) -> None:
        defined, used = set(self.subgraph.inputs), set()
        for node in self.subgraph.nodes:
            used.update(node.inputs)
            for index in node.outputs:
                tensor = self.subgraph.tensor(index)
                require(index not in defined, f"the tensor {tensor.name} is defined twice")
                require(
                    index not in used or tensor.table.is_variable,
                    f"the graph has a cycle or is out of order: {tensor.name} is used before {node.label} makes it",
                )
                defined.add(index)


def touches(model: SourceModel, node: SourceNode, code: str) -> bool:
    """Whether the node is this operator on resource variables, or may call one."""
    return code in model.codes and any(inner.code == code for inner in model.nodes_within(node))
