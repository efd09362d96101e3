"""Replace int64 with int32 throughout, the interface included."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import data_type
from nnferry.backend.wide_integers import note_overflow
from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.writer.rules.sizes import fits_int32, is_widened, narrowed
from nnferry.ir import INT32, INT64, OPS, Builder, Graph, Node, Value, constant
from nnferry.ops import RESHAPES
from nnferry.ops.slicing import END
from nnferry.passes.rewrite import Rules, reapply

_RULES = Rules()

# A constant beyond int32 compares with any int32 as the nearest one does, or only ever ends up as a slice's bound.
_COMPARING = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_PASSING_ON = ("concat", "where", "gather", *RESHAPES, "minimum", "maximum", "cast")


class Narrowing:
    """A pass, and then a rule. Neither does anything in a graph that needs int64."""

    def __init__(self) -> None:
        self._is_possible = False

    def start(self, graph: Graph) -> None:
        self._is_possible = _can_narrow(graph)
        if self._is_possible:
            note_overflow(graph, "the gpu profile")
            _narrow_interface(graph)

    def rule(self, b: Builder, node: Node) -> Value | Sequence[Value] | None:
        return _RULES(b, node) if self._is_possible else None


def _can_narrow(graph: Graph) -> bool:
    """uint32 and uint64 are computed in int64, which must then stay."""
    values = (value for node in graph.all_nodes() for value in (*node.operands, *node.outputs))
    return not any(value.dtype.kind == "u" and value.dtype.itemsize >= 4 for value in values)


def _narrow_interface(graph: Graph) -> None:
    changed = [value.name for value in graph.inputs if value.dtype == INT64]
    changed += [name for name, value in zip(graph.output_names, graph.outputs, strict=True) if value.dtype == INT64]
    graph.sink.set_inputs([_narrowed_output(graph, value) for value in graph.outputs])
    b = Builder(graph, graph.sink.next)
    for value in graph.inputs:
        if value.dtype == INT64:
            uses = list(value.uses)
            value.type = value.type._replace(dtype=INT32)
            widened = b.cast(value, dtype=INT64)
            for node, position in uses:
                node.set_input(position, widened)
    if changed:
        graph.note(f"gpu profile: int64 became int32 at {', '.join(map(str, changed))}; values must fit it")


def _narrowed_output(graph: Graph, value: Value) -> Value:
    if value.dtype != INT64:
        return value
    return _checked(value) if value.is_constant else Builder(graph).cast(value, dtype=INT32)


def _checked(value: Value, is_sentinel: bool = False) -> Value:
    if not is_sentinel and not fits_int32(value):
        raise UnsupportedError("a constant does not fit int32, and the gpu profile has no int64")
    return constant(np.clip(value.array(), -END, END), INT32)


def _is_only_a_bound(value: Value) -> bool:
    pending = [value]
    seen = {value}
    while pending:
        for user, position in pending.pop().uses:
            if user.op not in _PASSING_ON and not (user.op == "slice" and position > 0):
                return False
            if user.op != "slice" and user.output not in seen:
                seen.add(user.output)
                pending.append(user.output)
    return True


def _tolerates_clamping(node: Node, value: Value) -> bool:
    if node.op in _COMPARING or (node.op in _PASSING_ON and _is_only_a_bound(node.output)):
        return True
    array = value.array()
    return (node.op == "minimum" and bool((array > -END).all())) or (node.op == "maximum" and bool((array < END).all()))


@_RULES.on("cast")
def cast_through_int32(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    dtype = node.output.dtype
    if INT64 not in (x.dtype, dtype) or INT32 in (x.dtype, dtype) or is_widened(x):
        return None
    return b.cast(b.cast(x, dtype=INT32), dtype=dtype)


@_RULES.on()
def narrow_any_op_to_int32(b: Builder, node: Node) -> list[Value] | None:
    if node.op in ("cast", "identity", "if", "while") or data_type(node) != INT64:
        return None

    def operand(position: int, value: Value | None) -> Value | None:
        if value is None or value.dtype != INT64 or position in OPS[node.op].index_operands:
            return value
        if not value.is_constant:
            return narrowed(b, value)
        return _checked(value, not fits_int32(value) and _tolerates_clamping(node, value))

    results = reapply(b, node, *map(operand, range(len(node.inputs)), node.inputs))
    return [b.cast(result, dtype=wanted.dtype) for result, wanted in zip(results, node.outputs, strict=True)]
