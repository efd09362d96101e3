"""Which nodes run on integers, and the scale of each tensor that they read and write.

Layers with weights do, and so does whatever only links one such layer to another. What comes before the first layer
or after the last (normalising pixels, decoding boxes, softmax) is cheap and sensitive, and stays float.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from nnferry.backend.int8.fake_quantize import MOVES, data_operands
from nnferry.backend.quant_support import QuantSupport
from nnferry.ir import FLOAT32, Graph, Node, Quantization, Value
from nnferry.ops import RESHAPES, WEIGHTED
from nnferry.ops.quantization import is_stored
from nnferry.quantize.layers import layer_name
from nnferry.quantize.ranges import Calibration, Range, joined, qparams_for, symmetric_qparams_for

_SHARING_A_SCALE = (*MOVES, "average_pool", "resize")
_FIXED_RANGES = {"sigmoid": (0.0, 255 / 256), "tanh": (-1.0, 127 / 128)}  # the kernels take no other
_WIDEST_RATIO = 32  # the narrower operand of a concatenation would be left with 3 bits


@dataclass
class ActivationQParams:
    operands: dict[tuple[Node, int], Quantization] = field(default_factory=dict)
    results: dict[Value, Quantization] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def activations_after(node: Node) -> list[Node]:
    """The ReLU or ReLU6 that an integer kernel applies before it rounds, if there is one."""
    users = node.output.users
    if len(users) != 1 or node.op in _SHARING_A_SCALE:
        return []
    return users if users[0].op == "relu" or (users[0].op, users[0].attrs) == ("clip", {"low": 0, "high": 6}) else []


def _results(node: Node) -> list[Value]:
    return [node, *activations_after(node)][-1].outputs


class Planner:
    def __init__(self, graph: Graph, calibration: Calibration, support: QuantSupport) -> None:
        ranges, integer_ops = calibration.ranges, support.integer_ops
        self._rounds_inputs_only = support.rounds_inputs_only
        self._graph = graph
        self._integer_ops = integer_ops
        self._ranges = dict(ranges)
        for node in graph:
            if node.op in _FIXED_RANGES and node.op in integer_ops and node.output in ranges:
                self._ranges[node.output] = _FIXED_RANGES[node.op]
        self._uneven = [node for node in graph if node.op == "concat" and self._is_uneven(node)]
        joined_unevenly = _rearranged(node.output for node in self._uneven)
        uneven_results = () if support.rounds_inputs_only else calibration.uneven
        self._uneven += [n for n in graph if n.output in uneven_results and n.input(0) not in joined_unevenly]
        self._after_uneven = _rearranged(value for node in self._uneven for value in (node.output, *_results(node)))

    def can_run(self, layer: Node) -> bool:
        if layer.op not in self._integer_ops or layer.graph is not self._graph:
            return False
        has_stored_bias = all(value is None or is_stored(value) for value in layer.inputs[2:])
        return has_stored_bias and self._is_measured(layer.operands[:1], layer)

    def plan(self, layers: Collection[Node], kept: Collection[Node], integer_io: bool) -> ActivationQParams:
        activations = ActivationQParams(warnings=list(map(self._warning, self._uneven)))
        if self._rounds_inputs_only:
            activations.operands = {(node, 0): symmetric_qparams_for(self._ranges[node.input(0)]) for node in layers}
            return activations
        inside = self._with_links(layers, kept)
        ranges = self._shared_ranges(inside)
        for node in inside:
            for position, value in self._activations(node):
                activations.operands[node, position] = qparams_for(ranges[value])
            for value in _results(node):
                activations.results[value] = qparams_for(_FIXED_RANGES.get(node.op) or ranges[value])
        for value in (*self._graph.inputs, *self._graph.outputs) if integer_io else ():
            if value in ranges and value not in self._after_uneven and value not in activations.results:
                activations.results[value] = _inherited(value, activations) or qparams_for(ranges[value])
        return activations

    def _is_measured(self, operands: Iterable[Value], node: Node) -> bool:
        values = (*operands, *_results(node))
        return all(
            value in self._ranges and not is_stored(value) and value not in self._after_uneven for value in values
        )

    def _activations(self, node: Node) -> list[tuple[int, Value]]:
        count = 2 if node.op in ("add", "sub", "mul") else 1
        if node.op in MOVES:
            count = len(data_operands(node))
        return [(position, value) for position, value in enumerate(node.operands[:count]) if not _is_scalar(value)]

    def _with_links(self, layers: Collection[Node], kept: Collection[Node]) -> list[Node]:
        reached = {value for layer in layers for value in (layer.input(0), *_results(layer))}
        links, fused = [], {node for layer in layers for node in activations_after(layer)}
        for node in self._graph:
            if node in layers or node in kept or node in fused or node.op in WEIGHTED:
                continue
            if node.op in (*self._integer_ops, *_SHARING_A_SCALE) and node.output.dtype == FLOAT32:
                operands = [value for _, value in self._activations(node)]
                if operands and reached.issuperset(operands) and self._is_measured(operands, node):
                    links.append(node)
                    reached.update(_results(node))
                    fused.update(activations_after(node))
        inside, needed = list(layers), {layer.input(0) for layer in layers}
        for node in reversed(links):
            if not needed.isdisjoint(_results(node)):
                inside.append(node)
                needed.update(value for _, value in self._activations(node))
        return inside

    def _shared_ranges(self, inside: Iterable[Node]) -> dict[Value, Range]:
        """Tensors that are joined by moves get one scale, so that the moves only copy."""
        groups: dict[Value, list[Value]] = {}
        for node in inside:
            if node.op in _SHARING_A_SCALE:
                values = (*(value for _, value in self._activations(node)), *node.outputs)
                largest, *others = sorted(
                    (groups.setdefault(value, [value]) for value in values), key=len, reverse=True
                )
                for group in others:
                    if groups[group[0]] is not largest:
                        largest += group
                        groups.update(dict.fromkeys(group, largest))
        ranges = dict(self._ranges)
        for group in {id(group): group for group in groups.values()}.values():
            ranges.update(dict.fromkeys(group, joined(self._ranges[value] for value in group)))
        return ranges

    def _extremes(self, concat: Node) -> list[Range]:
        """The narrowest and the widest of its operands' ranges."""
        ranges = (self._ranges[value] for value in concat.inputs if value in self._ranges)
        ordered = sorted((extent for extent in ranges if _span(extent)), key=_span)
        return [ordered[0], ordered[-1]] if ordered else []

    def _is_uneven(self, concat: Node) -> bool:
        extremes = self._extremes(concat)
        return bool(extremes) and _span(extremes[1]) > _WIDEST_RATIO * _span(extremes[0])

    def _warning(self, node: Node) -> str:
        if node.op != "concat":
            gives = f"the layer {layer_name(node)} gives values of very different sizes"
            return f"{gives}; one scale cannot serve them all, so it computes in float"
        narrow, wide = (f"{low:.3g}..{high:.3g}" for low, high in self._extremes(node))
        joins = f"the concatenation {layer_name(node)} joins values in {wide} with values in {narrow}"
        return f"{joins}; one scale cannot serve both, so it stays float, with what reads it"


def _span(extent: Range) -> float:
    return extent[1] - extent[0]


def _is_scalar(value: Value) -> bool:
    return value.is_constant and value.size == 1


def _rearranged(starts: Iterable[Value]) -> set[Value]:
    """These values, and all that hold the same mix of elements."""
    pending = list(starts)
    found = set(pending)
    while pending:
        for user in pending.pop().users:
            if user.op in _SHARING_A_SCALE and user.op not in ("slice", "split", "gather") and user.output not in found:
                found.add(user.output)
                pending.append(user.output)
    return found


def _inherited(value: Value, activations: ActivationQParams) -> Quantization | None:
    """The scale that the value's elements already have, before they were rearranged."""
    while node := value.made_by(*RESHAPES, "transpose"):
        value = node.input(0)
    return activations.results.get(value)
