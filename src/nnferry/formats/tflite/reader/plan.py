"""Which of a subgraph's operators its outputs need. The file lists them in the order in which they run."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnferry.formats.tflite.reader.model import ABSENT, SourceModel, SourceNode, Subgraph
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
        self.steps, self.needed = self._walk_back(outputs, with_effects)
        if not with_effects and any(touches(model, step, "READ_VARIABLE") for step in self.steps):
            self.steps, self.needed = self._walk_back(outputs, with_effects=True)

    def _walk_back(self, outputs: Sequence[int], with_effects: bool) -> tuple[list[SourceNode], set[int]]:
        steps, needed = [], set(outputs)
        for step in reversed(self.subgraph.steps):
            is_needed = any(index in needed and index not in self._given for index in step.outputs)
            if is_needed or (with_effects and touches(self._model, step, "ASSIGN_VARIABLE")):
                steps.append(step)
                needed.update(step.inputs)
        return steps[::-1], needed - {ABSENT}

    def _check_definitions(self) -> None:
        defined, used = set(self.subgraph.inputs), set()
        for step in self.subgraph.steps:
            used.update(step.inputs)
            for index in step.outputs:
                tensor = self.subgraph.tensor(index)
                require(index not in defined, f"the tensor {tensor.name} is defined twice")
                require(
                    index not in used or tensor.table.is_variable,
                    f"the graph has a cycle or is out of order: {tensor.name} is used before {step.label} makes it",
                )
                defined.add(index)


def touches(model: SourceModel, step: SourceNode, code: str) -> bool:
    """Whether the step is this operator on resource variables, or may call one."""
    return code in model.codes and any(inner.code == code for inner in model.steps_within(step))
