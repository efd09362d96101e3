"""Move transposes while the bytes that they move strictly fall.

A region of connected ops that have axis rules can run under any permutation. Each permutation that would cancel a
transpose at the region's edge is priced, and the best one is taken if it saves anything. Single nodes get the same
chance afterwards, which lets a transpose settle on the smaller side of a reduction or a resize.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from nnferry.ir import OPS, Builder, Graph, Node, Shape, Value, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops.movement import inverse_permutation, with_rank
from nnferry.ops.quantization import is_stored
from nnferry.passes import through_reshapes
from nnferry.passes.adapters import apply_permuted, permuted_operands
from nnferry.passes.movement import moves_nothing, transposed
from nnferry.passes.rewrite import replace, rewrite
from nnferry.passes.simplify import simplify

Perm = tuple[int, ...]
Fixed = Callable[[Node], object]

_NOMINAL_SIZE = 256  # stands in for each dynamic size when pricing
_MAX_ROUNDS = 6


def optimize_layout(graph: Graph, fixed: Fixed = lambda node: False) -> None:
    """`fixed` nodes keep the axis order that they have."""
    if not any(node.op == "transpose" for node in graph.all_nodes()):
        return
    simplify(graph)
    # Crossing a reshape saves nothing in itself, so try the far side of each in turn.
    for crossing in (None, through_reshapes.SINK, through_reshapes.RAISE):
        if crossing is not None:
            if not rewrite(graph, crossing):
                continue
            simplify(graph)
        for _round in range(_MAX_ROUNDS):
            if not sum(_improve(nested, fixed) for nested in list(graph.graphs())):
                break
            simplify(graph)


def _is_movable(node: Node, fixed: Fixed) -> bool:
    rule = OPS[node.op].axis_rule
    if rule is None or node.output.rank < 2 or CHANNELS_LAST in node.attrs or is_stored(node.output):
        return False
    return (rule.when is None or rule.when(node)) and not fixed(node)


def _improve(graph: Graph, fixed: Fixed) -> bool:
    regions = _regions([node for node in graph if _is_movable(node, fixed)])
    if sum(_Region(nodes).improve() for nodes in regions):
        return True
    singles = (node for nodes in regions if len(nodes) > 1 for node in nodes)
    return bool(sum(_Region([node]).improve() for node in singles if _touches_transpose(node)))


def _touches_transpose(node: Node) -> bool:
    before = (value.producer for value in node.operands)
    after = (user for value in node.outputs for user, _ in value.uses)
    return any(other is not None and other.op == "transpose" for other in (*before, *after))


def _regions(nodes: list[Node]) -> list[list[Node]]:
    """Groups of nodes of one rank that are joined by the values that they make or share, each in running order."""
    leader = {node: node for node in nodes}

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    first_to_touch: dict[Value, Node] = {}
    for node in nodes:
        operands = (node.input(position) for position in permuted_operands(node))
        for value in (*operands, *node.outputs):
            if value.rank == node.output.rank and not is_stored(value):
                leader[find(node)] = find(first_to_touch.setdefault(value, node))
    groups: dict[Node, list[Node]] = {}
    for node in nodes:
        groups.setdefault(find(node), []).append(node)
    return list(groups.values())


def _compose(first: Sequence[int], second: Sequence[int]) -> Perm:
    return tuple(first[axis] for axis in second)


def _price(value: Value, perm: Perm, applied: Perm | None = None) -> int:
    """The bytes moved by transposing the value, which is already transposed by `applied`. A mere reshape costs 1."""
    return _price_of_shape(value.shape, value.dtype.itemsize, perm, applied)


@functools.lru_cache(maxsize=1024)
def _price_of_shape(shape: Shape, width: int, perm: Perm, applied: Perm | None) -> int:
    if perm == tuple(range(len(perm))):
        return 0
    shape = (1,) * (len(perm) - len(shape)) + shape
    if moves_nothing(tuple(shape[axis] for axis in applied) if applied else shape, perm):
        return 1
    return 2 + width * dims.substitute(dims.product(shape), lambda symbol: _NOMINAL_SIZE)


class _Region:
    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._uses = {(node, position) for node in nodes for position in permuted_operands(node)}
        self._results = dict.fromkeys(value for node in nodes for value in node.outputs)
        operands = (node.input(position) for node in nodes for position in permuted_operands(node))
        self._operands = [
            value for value in dict.fromkeys(operands) if value not in self._results and not is_stored(value)
        ]

    def improve(self) -> bool:
        savings = {perm: self._saving(perm) for perm in self._candidates()}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] <= 0:
            return False
        self._permute(best)
        return True

    def _candidates(self) -> list[Perm]:
        before = (inverse_permutation(node.attrs["perm"]) for v in self._operands if (node := v.made_by("transpose")))
        after = (node.attrs["perm"] for value in self._results for node, _ in value.uses if node.op == "transpose")
        return [perm for perm in dict.fromkeys((*before, *after)) if len(perm) == self._nodes[0].output.rank]

    def _is_private(self, value: Value) -> bool:
        """Would the value be left without users?"""
        return all(use in self._uses or use[0].op == "shape" for use in value.uses)

    def _saving(self, perm: Perm) -> int:
        on_operands = sum(self._saving_on_operand(value, perm) for value in self._operands)
        return on_operands + sum(self._saving_on_result(value, perm) for value in self._results)

    def _saving_on_operand(self, value: Value, perm: Perm) -> int:
        node = value.made_by("transpose")
        if node is None or value.rank != len(perm):
            return -_price(value, perm)
        source = node.input(0)
        if source in self._results:  # a transpose within the region changes its axes, but stays
            return 0 if self._is_private(value) else -_price(value, perm)
        removed = _price(source, node.attrs["perm"]) if self._is_private(value) else 0
        return removed - _price(source, _compose(node.attrs["perm"], perm))

    def _saving_on_result(self, value: Value, perm: Perm) -> int:
        back = inverse_permutation(perm)
        before: set[Perm] = set()
        after: set[Perm] = set()
        for node, position in value.uses:
            if node.op == "transpose" and not self._is_private(node.output):
                before.add(node.attrs["perm"])
                after.add(_compose(back, node.attrs["perm"]))
            elif (node, position) not in self._uses and node.op not in ("shape", "transpose"):
                after.add(back)
        return sum(_price(value, old) for old in before) - sum(_price(value, new, perm) for new in after)

    def _permute(self, perm: Perm) -> None:
        restored: list[Value] = []
        for node in self._nodes:
            if node.graph is None:
                continue
            b = Builder(node.graph, node, source=node.source)
            operands = list(node.inputs)
            for position in permuted_operands(node):
                operands[position] = transposed(b, with_rank(b, node.input(position), len(perm)), perm)
            results = apply_permuted(b, node, perm, operands)
            results = [b.transpose(result, perm=inverse_permutation(perm)) for result in results]
            replace(node, results)
            restored += results
        for value in restored:  # the next region must be priced on merged transposes
            for user in value.users:
                if user.op == "transpose" and user.graph is not None and value.made_by("transpose"):
                    replace(user, transposed(Builder(user.graph, user, source=user.source), value, user.attrs["perm"]))
