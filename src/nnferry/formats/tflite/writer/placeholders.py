"""Sizes to store for dynamic dimensions. The runtime allocates with them until the user resizes the inputs.

All ones rarely do: an image must survive every stride, and its halves must meet again after upsampling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

from nnferry.ir import OPS, Dim, Graph, Node, Sym, dims
from nnferry.ir.dims import Atom
from nnferry.ops.elementwise import ELEMENTWISE

_Rule = tuple[str, Dim, Dim]

_HOLDS: dict[str, Callable[[int, int], bool]] = {
    "equals": lambda a, b: a == b,
    "reaches": lambda a, b: a >= b,
    "broadcasts to": lambda a, b: a in (1, b),
}
_COMBINE: dict[str, Callable[[list[int]], int]] = {
    "floordiv": lambda args: args[0] // (args[1] or 1),
    "min": min,
    "max": max,
    "broadcast": max,
}
_NEED_ROOM = ("conv", "max_pool", "average_pool", "top_k")
_CANDIDATES = sorted({*range(1, 17), *(factor << power for factor in (1, 3, 5, 7) for power in range(15))})
_MAX_ELEMENTS = 2**24  # of the inputs together; past this, allocating would harm more than it helps


class _Valuation:
    """Symbols that it is not given, which are those that depend on data, count as 1."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self._atoms = dict(symbols)

    def __call__(self, size: Dim) -> int:
        if isinstance(size, int):
            return size
        return sum(factor * math.prod(map(self._atom, monomial)) for monomial, factor in size.terms.items())

    def _atom(self, atom: Atom) -> int:
        if atom.key not in self._atoms:
            self._atoms[atom.key] = 1 if atom.kind == "symbol" else _COMBINE[atom.kind](list(map(self, atom.args)))
        return self._atoms[atom.key]


def choose_placeholders(graph: Graph) -> Callable[[Dim], int]:
    """A positive number for every size, from small input sizes that break as few of the graph's rules as any."""
    free = {symbol for value in graph.inputs for size in value.shape for symbol in dims.symbols_in(size)}
    rules = dict.fromkeys(rule for node in graph for rule in _rules(node)) if free else {}
    decidable = [(kind, a, b) for kind, a, b in rules if a != b and dims.symbols_in(a) | dims.symbols_in(b) <= free]
    valuation = _Valuation(_search(graph, sorted(symbol.key for symbol in free), decidable))
    return lambda size: size if isinstance(size, int) else max(valuation(size), 1)


def constrains_sizes(graph: Graph) -> bool:
    """Whether some sizes that the graph's types allow would make one of its nodes fail."""
    return any(
        a != b and not (kind == "broadcasts to" and a == 1) and (kind != "reaches" or node.op in _NEED_ROOM)
        for node in graph.all_nodes()
        for kind, a, b in _rules(node)
    )


def _search(graph: Graph, symbols: list[str], rules: list[_Rule]) -> dict[str, int]:
    def cost(choice: dict[str, int]) -> tuple[float, int]:
        value = _Valuation(choice)
        broken = sum(not _HOLDS[kind](value(a), value(b)) for kind, a, b in rules)
        elements = sum(value(x.size) for x in graph.inputs if not x.type.is_static)
        return (broken if elements <= _MAX_ELEMENTS else math.inf), elements

    best = dict.fromkeys(symbols, 1)
    if cost(best)[0] == 0:
        return best
    named = {size for _, *sizes in rules for size in sizes if isinstance(size, int) and size > 0}
    candidates = sorted({*_CANDIDATES, *named})
    batch = {size.key: 1 for x in graph.inputs if x.rank > 1 and isinstance(size := x.shape[0], Sym)}
    best = min((dict.fromkeys(symbols, size) | ones for size in candidates for ones in ({}, batch)), key=cost)
    for symbol in symbols:
        best = min([best, *(best | {symbol: size} for size in candidates)], key=cost)
    return best


def _rules(node: Node) -> Iterator[_Rule]:
    operands = node.operands
    result = node.output
    x = operands[0]
    axis = node.attrs.get("axis", 0)
    yield from (("reaches", size, 1) for size in result.shape if isinstance(size, Sym))
    if node.op in ("reshape", "squeeze", "depth_to_space", "space_to_depth"):
        yield "equals", x.size, result.size
    elif node.op == "concat":
        yield from (("equals", part.shape[i], result.shape[i]) for part in operands for i in range(x.rank) if i != axis)
    elif node.op in ("linear", "matmul", "conv"):
        yield "equals", *_contracted_sizes(node)
    elif node.op == "split":
        yield "equals", x.shape[axis], sum(node.attrs["sizes"])
    elif node.op == "top_k":
        yield "reaches", x.shape[axis], result.shape[axis]
    elif node.op == "gather" and operands[1].is_constant and isinstance(x.shape[axis], Sym):
        yield "reaches", x.shape[axis], int(operands[1].array().max(initial=0)) + 1
    elif OPS[node.op].axis_rule is ELEMENTWISE:
        for value in operands:
            yield from (("broadcasts to", a, b) for a, b in zip(value.shape[::-1], result.shape[::-1], strict=False))


def _contracted_sizes(node: Node) -> tuple[Dim, Dim]:
    """What a product sums over, in each of its two operands. A convolution is channels-last by now."""
    x, y = node.operands[:2]
    if node.op != "matmul":
        return x.shape[-1], y.shape[1] * node.attrs.get("groups", 1)
    x_inner = -2 if node.attrs["transpose_x"] else -1
    y_inner = -1 if node.attrs["transpose_y"] else -2
    return x.shape[x_inner], y.shape[y_inner]
