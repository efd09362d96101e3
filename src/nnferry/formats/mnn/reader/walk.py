"""Read a graph's nodes in order, gathering everything that cannot be converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.mnn.reader.calibration import Calibration
from nnferry.formats.mnn.reader.model import Body, Slot, SourceModel, SourceNode, checked_layout, numbers
from nnferry.formats.mnn.reader.table import TABLE, NodeContext
from nnferry.formats.mnn.reader.values import SourceValue, Tagged
from nnferry.frontend.context import InvalidNodeError, Walk
from nnferry.ir import UINT8, Builder, Value, require
from nnferry.ops.control import MAX_NESTING

# MNNConvert leaves these in uint8 models without their scales, and the runtime has no uint8 kernels for them.
_NEED_SCALES = frozenset(["BinaryOp", "Eltwise", "UnaryOp", "ReLU", "ReLU6", "Reduction"])


class Walker:
    def __init__(self, model: SourceModel, body: Body, parent: Walker | None = None) -> None:
        self.model = model
        self.body = body
        self._enclosing: tuple[Body, ...] = (*parent._enclosing, parent.body) if parent else ()
        require(body not in self._enclosing, f"{body.name} calls itself")
        if len(self._enclosing) > MAX_NESTING:
            raise UnsupportedError(f"control flow that is nested more than {MAX_NESTING} deep")

    def call(self, b: Builder, body: Body, given: Mapping[Slot, Tagged]) -> list[Tagged]:
        """Read a subgraph in place."""
        source = b.source
        try:
            results = Walker(self.model, body, self).run(b, given, body.outputs)
        except InvalidNodeError as error:  # names repeat between subgraphs, so the caller is named too
            raise InvalidModelError(str(error)) from None
        b.source = source
        return results

    def run(self, b: Builder, given: Mapping[Slot, Tagged], outputs: Sequence[Slot]) -> list[Tagged]:
        tensors = dict(given)
        nodes = self.body.plan(outputs, given)
        self.model.count_visits(len(nodes) + 1)
        calibration = Calibration(self.body, nodes)
        walk = Walk(_describe_refusal)
        for node in nodes:
            with walk.at(b, node.label, node.kind):
                results = self._read(b, node, [tensors.get(slot) for slot in node.inputs], calibration)
                for slot, result in zip(node.outputs, results, strict=False):
                    tensors.setdefault(slot, result)
                    self._name(result, slot)
        walk.finish()
        return [tensors[slot] for slot in outputs]

    def _read(
        self, b: Builder, node: SourceNode, found: Sequence[Tagged | None], calibration: Calibration
    ) -> list[Tagged]:
        """Gives nothing for a node that follows a refused one."""
        require(node.kind != "Input", "nothing is passed to this input")
        kind = "Loop" if node.table.main_type == "LoopParam" else node.kind
        if kind not in TABLE:
            extra = node.table.main if node.table.main_type in ("Extra", "Plugin") else None
            raise UnsupportedError(f"the type {extra.type}" if extra and extra.type else node.kind)
        settings = TABLE[kind].settings(node)
        inputs = [tagged for tagged in found if tagged is not None]
        if len(inputs) < len(found):
            return []
        if kind in _NEED_SCALES and any(_is_scaled_uint8(tagged.item) for tagged in inputs):
            raise UnsupportedError("quantised uint8 operands, but no scale for its result")
        ctx = NodeContext(self, node, calibration.operands(b, node, inputs))
        results = TABLE[kind].read(b, ctx, settings)
        require(len(results) >= len(node.outputs), f"it gives {len(results)} results, not {len(node.outputs)}")
        if (stored := ctx.stored_result()) is not None and isinstance(results[0].item, Value):
            # A static model's operators are the runtime's own commands, which go by the stored shapes.
            results[0] = Tagged(b.reshape(results[0].item, numbers(stored.dims)), checked_layout(stored.dataFormat))
        return calibration.results(b, node, results)

    def _name(self, result: Tagged, slot: Slot) -> None:
        value = result.item
        if isinstance(value, Value) and value.name is None and not self._enclosing and self.body.is_final(slot):
            value.name = self.body.name_of(slot) or None


def _is_scaled_uint8(item: SourceValue) -> bool:
    return isinstance(item, Value) and item.dtype == UINT8 and item.type.quant is not None


def _describe_refusal(kind: str, reason: str) -> str:
    return kind if reason == kind else f"{kind} with {reason}"
