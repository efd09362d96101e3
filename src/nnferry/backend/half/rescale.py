"""Hold the tensors that would overflow or vanish in float16 in other units, which are powers of two.

In float32 that changes no digit. A tensor with the exponent k stands for 2^k times what it holds. Ops that merely
pass a factor on keep it, products add their operands' exponents, and every other op is given the true numbers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from nnferry.backend.half.limits import magnitude
from nnferry.ir import FLOAT32, OPS, Builder, Graph, Node, Value
from nnferry.passes.rewrite import reapply, remove_dead_nodes

# As powers of two. Other inputs will reach further than those that were seen.
_HIGHEST, _LOWEST = 15, -10
_LOWERED_TO, _RAISED_TO = 11, 0
_HIGHEST_SQUARED, _LOWEST_SQUARED = 6, -4
_LARGEST_STEP = 12  # of one factor, which float16 must hold too

_PASSING_ON = (
    "add", "sub", "neg", "abs", "maximum", "minimum", "relu", "leaky_relu", "where", "split", "pad", "cumsum",
    "max_pool", "average_pool", "reduce_sum", "reduce_mean", "reduce_max", "reduce_min",
)  # fmt: skip
_ORDERING = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "arg_max", "arg_min")
_PRODUCTS = ("mul", "div", "matmul", "linear", "conv", "conv_transpose")
_POWERS = {"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


def rescale(graph: Graph, magnitudes: Mapping[Value, float]) -> bool:
    """`magnitudes` are the largest seen in each tensor. Tells whether anything changed."""
    units = _Units(magnitudes)
    for node in list(graph):
        units.visit(Builder(graph, node, source=node.source), node)
    graph.sink.set_inputs([units.held_at(Builder(graph), value, 0) for value in graph.outputs])
    remove_dead_nodes(graph)
    return units.has_changed


def _exponent_for(size: float) -> int:
    power = math.log2(size) if 0 < size < math.inf else 0
    if power > _HIGHEST:
        return math.ceil(power) - _LOWERED_TO
    return math.ceil(power) - _RAISED_TO if power < _LOWEST else 0


class _Units:
    def __init__(self, magnitudes: Mapping[Value, float]) -> None:
        self._magnitudes = magnitudes
        self._held: dict[Value, tuple[Value, int]] = {}

    @property
    def has_changed(self) -> bool:
        return bool(self._held)

    def held_at(self, b: Builder, value: Value, exponent: int) -> Value:
        x, current = self._held.get(value, (value, 0))
        while current != exponent:
            step = current - exponent if x.is_constant else max(-_LARGEST_STEP, min(current - exponent, _LARGEST_STEP))
            x, current = b.mul(x, 2.0**step), current - step
        return x

    def visit(self, b: Builder, node: Node) -> None:
        wanted, exponent = self._plan(node)
        if not any(wanted.values()) or node.subgraphs:
            node.set_inputs([x and self.held_at(b, x, 0) for x in node.inputs])
            return
        operands = [x and self.held_at(b, x, wanted.get(position, 0)) for position, x in enumerate(node.inputs)]
        changes = {"epsilon": node.attrs["epsilon"] * 4.0 ** -wanted[0]} if "epsilon" in node.attrs else {}
        for old, new in zip(node.outputs, reapply(b, node, *operands, **changes), strict=True):
            self._held[old] = new, exponent
            new.name = None if exponent else old.name

    def _size(self, value: Value) -> float:
        return magnitude(value.array()) if value.is_constant else self._magnitudes.get(value, 1.0)

    def _exponent(self, value: Value) -> int:
        return _exponent_for(self._size(value)) if value.is_constant else self._held.get(value, (value, 0))[1]

    def _plan(self, node: Node) -> tuple[dict[int, int], int]:
        """The exponent for each operand that is not to have 0, and that of the results."""
        indices = OPS[node.op].index_operands
        data = {at: x for at, x in enumerate(node.inputs) if x and x.dtype == FLOAT32 and at not in indices}
        if not data:
            return {}, 0
        if node.op in (*_PASSING_ON, *_ORDERING) or OPS[node.op].moves_data:
            results = [y for y in node.outputs if y.is_float]
            exponent = _exponent_for(max(map(self._size, [*data.values(), *results])))
            return dict.fromkeys(data, exponent), exponent if results else 0
        if node.op in ("layer_norm", "rms_norm"):
            power = math.ceil(math.log2(max(self._size(data[0]), math.sqrt(node.attrs["epsilon"])) or 1))
            return {0: 0 if _LOWEST_SQUARED <= power <= _HIGHEST_SQUARED else power - _HIGHEST_SQUARED // 2}, 0
        if node.op in _POWERS:
            return self._plan_power(node, _POWERS[node.op])
        return self._plan_product(node) if node.op in _PRODUCTS else ({}, 0)

    def _plan_power(self, node: Node, power: float) -> tuple[dict[int, int], int]:
        given = _exponent_for(self._size(node.output)) / power if abs(power) >= 1 else 0
        given = given or self._exponent(node.input(0))
        even = 2 * round(given / 2) if abs(power) < 1 else math.ceil(given)
        return {0: even}, int(even * power)

    def _plan_product(self, node: Node) -> tuple[dict[int, int], int]:
        """The operand that has most room to move makes up the difference."""
        operands = node.operands[:2]
        signs = (1, -1 if node.op == "div" else 1)
        exponent = _exponent_for(self._size(node.output))
        wanted = dict(enumerate(map(self._exponent, operands)))
        missing = exponent - wanted[0] - signs[1] * wanted[1]

        def strain(at: int) -> tuple[int, bool]:
            held = self._size(operands[at]) * 2.0 ** -(wanted[at] + signs[at] * missing)
            return abs(_exponent_for(held)), not operands[at].is_constant

        movable = [at for at in (0, 1) if not operands[at].made_by("dequantize") or at == 0]
        at = min(movable, key=strain)
        wanted[at] += signs[at] * missing
        return wanted | {2: exponent}, exponent
