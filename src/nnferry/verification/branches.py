"""Which sides of a model's branches and loops the inputs take, as the NumPy evaluator sees it."""

from __future__ import annotations

from typing import Any, NamedTuple

from nnferry.ir import Array, Graph, Node
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.passes.dependence import data_dependent
from nnferry.samples.running import EvaluationError, run
from nnferry.verification.trials import Trial

_MOST_NAMED = 6


class _Side(NamedTuple):
    node: Node
    condition: bool

    def __str__(self) -> str:
        part = "the body" if self.node.op == "while" else "the then-branch" if self.condition else "the else-branch"
        return f"{part} of {self.node.source or self.node.output.name or 'a node'}"


class _AllSeen(Exception):
    """The rest of the graph has nothing to show."""


class Branches:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        nodes = [node for node in graph.all_nodes() if node.subgraphs]
        self._sides = [_Side(node, True) for node in nodes] + [_Side(node, False) for node in nodes if node.op == "if"]
        self._taken: set[_Side] = set()
        self._data_dependent = data_dependent(graph) if nodes else set()
        self._is_known = True

    def record(self, trial: Trial) -> None:
        if self._is_known and len(self._taken) < len(self._sides):
            taken = self._taken_by(trial.feeds())
            self._is_known = taken is not None
            self._taken |= taken or set()

    def are_new_for(self, feeds: Tensors) -> bool:
        return bool((self._taken_by(feeds) or set()) - self._taken)

    def has_missed(self) -> bool:
        return self._is_known and bool(self._missed())

    def may_be_steered(self) -> bool:
        """Whether other values could take a side that none has taken yet."""
        return self._is_known and any(side.node.input(0) in self._data_dependent for side in self._missed())

    def warnings(self) -> list[str]:
        if not self._is_known:
            return ["which of its branches the inputs take is not known, since the evaluator cannot run it"]
        missed = list(dict.fromkeys(map(str, self._missed())))
        missed[_MOST_NAMED:] = [f"{len(missed) - _MOST_NAMED} more"] if len(missed) > _MOST_NAMED else []
        return [f"no input was seen to take {', '.join(missed)}, so that is unchecked"] if missed else []

    def _missed(self) -> list[_Side]:
        """Those inside a missed side go without saying."""
        entered = {self._graph, *(_subgraph(side) for side in self._taken)}
        return [side for side in self._sides if side not in self._taken and side.node.graph in entered]

    def _taken_by(self, feeds: Tensors) -> set[_Side] | None:
        taken: set[_Side] = set()
        unseen = set(self._sides) - self._taken

        def compute(node: Node, operands: list[Any]) -> list[Array]:
            if node.subgraphs and (operands[0] or node.op == "if"):
                taken.add(_Side(node, bool(operands[0])))
                if unseen <= taken:
                    raise _AllSeen
            return evaluate_node(node, operands, compute)

        try:
            run(self._graph, feeds, compute=compute)
        except _AllSeen:
            pass
        except EvaluationError:
            return None
        return taken


def _subgraph(side: _Side) -> Graph:
    graph: Graph = side.node.attrs["body" if side.node.op == "while" else "then" if side.condition else "otherwise"]
    return graph
