"""For a runtime that computes wide integers in 32 bits: prove that they fit, or say where they may not.

Sums and products wrap round, so they are right whenever their final result fits, as an index must. Overflow shows
only where such a result is divided, compared or made a float.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.ir import INT32, OPS, DType, Graph, Node, Value

_LIMIT = 2.0**31
_WITHIN_REACH = 1.01 * _LIMIT  # less would overflow only for inputs at the very end of their range
_LARGEST_SIZE = 2.0**20  # of an axis whose size is dynamic
_MOST_NAMED = 3
_POSITIONS = ("arg_max", "arg_min", "nonzero", "nms", "shape")
_DIVISIONS = ("div", "floor_div", "mod", "fmod", "shift_right", "reduce_mean")
_ORDERINGS = (
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip", "relu", "abs",
    "sign", "reduce_max", "reduce_min", "arg_max", "arg_min", "top_k",
)  # fmt: skip


def is_wide(dtype: DType) -> bool:
    """Has the integer type values that int32 has not?"""
    return dtype.kind != "f" and not np.can_cast(dtype, INT32)


def note_overflow(graph: Graph, runtime: str) -> None:
    bounds = _Bounds()
    bounds.follow(graph)
    for dtype in dict.fromkeys(node.output.dtype for node in bounds.harmful):
        names = [node.source or node.op for node in bounds.harmful if node.output.dtype == dtype]
        names = list(dict.fromkeys(names))
        listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
        graph.note(f"{runtime} computes {dtype.name} in 32 bits, so the results of {listed} must fit int32")


class _Bounds:
    """The largest magnitude of each integer tensor."""

    def __init__(self) -> None:
        self._known: dict[Value, float] = {}
        self._culprits: dict[Value, Node] = {}  # for what may have overflowed, the node where it first did
        self._from_data: set[Value] = set()  # the others follow from sizes and constants
        self.harmful: list[Node] = []

    def follow(self, graph: Graph) -> None:
        if graph.owner is None:
            self._from_data.update(graph.inputs)
        for node in graph:
            if node.op != "shape" and not self._from_data.isdisjoint(node.inputs):
                self._from_data.update(node.outputs)
            culprit = next((self._culprits[value] for value in node.operands if value in self._culprits), None)
            if culprit and _needs_true_value(node):
                self.harmful.append(culprit)
                culprit = None
            if node.subgraphs:
                self._enter(node)
            elif node.output.dtype.kind in "iu":
                self._record(node, culprit)

    def _record(self, node: Node, culprit: Node | None) -> None:
        result = node.output
        is_size = result not in self._from_data and result.rank <= 1 and isinstance(result.size, int)
        bound = _LARGEST_SIZE if is_size else self._result(node)
        if not is_wide(result.dtype):
            bound = min(bound, _largest(result.dtype))
        elif bound > _WITHIN_REACH and not _needs_true_value(node):
            self._culprits.update(dict.fromkeys(node.outputs, culprit or node))
        else:
            bound = min(bound, _WITHIN_REACH)
        self._known.update(dict.fromkeys(node.outputs, bound))

    def _enter(self, node: Node) -> None:
        for inner in node.subgraphs:
            carried = len(node.outputs) if node.op == "while" else 0
            for position, (value, operand) in enumerate(zip(inner.inputs, node.operands[1:], strict=True)):
                if operand in self._from_data or (position < carried and node.output in self._from_data):
                    self._from_data.add(value)
                if position >= carried and not value.is_float:
                    self._known[value] = self._of(operand)
            self.follow(inner)
            self.harmful += [self._culprits[value] for value in inner.outputs if value in self._culprits]

    def _of(self, value: Value) -> float:
        if value.is_constant:
            array = value.array()
            return min(max(float(array.max(initial=0)), -float(array.min(initial=0))), _LIMIT)
        return self._known.get(value, _largest(value.dtype))

    def _result(self, node: Node) -> float:
        x = node.input(0) if node.inputs else None
        if x is None or node.op in _POSITIONS or (node.op == "top_k" and x.is_float):
            return _LARGEST_SIZE
        if x.is_float:
            return math.inf if x in self._from_data else _LARGEST_SIZE
        if OPS[node.op].moves_data and node.op not in ("concat", "pad"):
            return self._of(x)
        return _arithmetic(node, [self._of(value) for value in node.operands])


def _arithmetic(node: Node, bounds: Sequence[float]) -> float:
    x = node.input(0)
    match node.op:
        case "add" | "sub":
            return sum(bounds)
        case "mul":
            return math.prod(bounds) if all(bounds) else 0
        case "square":
            return bounds[0] * bounds[0]
        case "reduce_sum" | "cumsum":
            return bounds[0] * (x.size if isinstance(x.size, int) else _LARGEST_SIZE)
        case "pow" | "shift_left" | "reduce_prod" | "cumprod" | "matmul":
            return math.inf
        case "mod" | "fmod":
            return bounds[1]
        case "div" | "floor_div":
            return bounds[0] / max(abs(node.input(1).scalar() or 1), 1)
        case "bit_and" if (mask := node.input(1).scalar()) is not None and mask >= 0:
            return float(mask)
        case "clip" if None not in (limits := (node.attrs["low"], node.attrs["high"])):
            return min(bounds[0], float(max(map(abs, limits))))
    return max(bounds)


def _largest(dtype: DType) -> float:
    return 1.0 if dtype.kind == "b" else min(2.0 ** (8 * dtype.itemsize), _LIMIT)


def _needs_true_value(node: Node) -> bool:
    if node.op in ("less", "greater") and any(value.scalar() == 0 for value in node.operands):
        return False  # how readers wrap a negative index round
    return node.op in (*_DIVISIONS, *_ORDERINGS) or (node.op == "cast" and node.output.dtype.kind in "fb")
