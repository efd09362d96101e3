"""Read a graph's steps in order, gathering everything that cannot be converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.mnn.reader.calibration import Calibration
from nnferry.formats.mnn.reader.model import Body, Slot, SourceModel, SourceNode, checked_layout, numbers
from nnferry.formats.mnn.reader.table import OPERATORS, NodeContext
from nnferry.formats.mnn.reader.values import Tagged
from nnferry.ir import Builder, Value, require
from nnferry.ops.control import MAX_NESTING


class RefusedStepsError(UnsupportedError):
    def __init__(self, refused: list[tuple[str, str]]) -> None:
        super().__init__("; ".join(reason for reason, _ in refused))
        self.refused = refused  # each reason, with its step's label


class Scope:
    def __init__(self, model: SourceModel, body: Body, parent: Scope | None = None) -> None:
        self.model = model
        self.body = body
        self._enclosing: tuple[Body, ...] = (*parent._enclosing, parent.body) if parent else ()
        require(body not in self._enclosing, f"{body.name} calls itself")
        if len(self._enclosing) > MAX_NESTING:
            raise UnsupportedError(f"control flow that is nested more than {MAX_NESTING} deep")

    def call(self, b: Builder, body: Body, given: Mapping[Slot, Tagged]) -> list[Tagged]:
        """Read a subgraph in place."""
        source = b.source
        results = Scope(self.model, body, self).run(b, given, body.outputs)
        b.source = source
        return results

    def run(self, b: Builder, given: Mapping[Slot, Tagged], outputs: Sequence[Slot]) -> list[Tagged]:
        held, refused = dict(given), []
        steps = self.body.plan(outputs, given)
        self.model.count_visits(len(steps) + 1)
        calibration = Calibration(self.body, steps)
        for step in steps:
            b.source = step.label
            try:
                results = self._read(b, step, [held.get(slot) for slot in step.inputs], calibration)
            except RefusedStepsError as error:
                refused += error.refused
            except UnsupportedError as error:
                reason = str(error).removeprefix(f"{step.label}: ")
                refused.append((step.kind if reason == step.kind else f"{step.kind} with {reason}", step.label))
            except InvalidModelError as error:
                raise InvalidModelError(f"{step.label}: {str(error).removeprefix(f'{step.label}: ')}") from None
            else:
                for slot, result in zip(step.outputs, results, strict=False):
                    held.setdefault(slot, result)
                    self._name(result, slot)
        if refused:
            raise RefusedStepsError(refused)
        return [held[slot] for slot in outputs]

    def _read(
        self, b: Builder, step: SourceNode, found: Sequence[Tagged | None], calibration: Calibration
    ) -> list[Tagged]:
        """Gives nothing for a step that follows a refused one."""
        require(step.kind != "Input", "nothing is passed to this input")
        kind = "Loop" if step.table.main_type == "LoopParam" else step.kind
        if kind not in OPERATORS:
            extra = step.table.main if step.table.main_type in ("Extra", "Plugin") else None
            raise UnsupportedError(f"the type {extra.type}" if extra and extra.type else step.kind)
        settings = OPERATORS[kind].settings(step)
        inputs = [tagged for tagged in found if tagged is not None]
        if len(inputs) < len(found):
            return []
        site = NodeContext(self, step, calibration.operands(b, step, inputs))
        results = OPERATORS[kind](b, site, settings)
        require(len(results) >= len(step.outputs), f"it gives {len(results)} results, not {len(step.outputs)}")
        if (stored := site.stored_result()) is not None and isinstance(results[0].item, Value):
            # A static model's operators are the runtime's own commands, which go by the stored shapes.
            results[0] = Tagged(b.reshape(results[0].item, numbers(stored.dims)), checked_layout(stored.dataFormat))
        return calibration.results(b, step, results)

    def _name(self, result: Tagged, slot: Slot) -> None:
        value = result.item
        if isinstance(value, Value) and value.name is None and not self._enclosing and self.body.is_final(slot):
            value.name = self.body.name_of(slot) or None
