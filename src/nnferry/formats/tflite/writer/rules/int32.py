"""Replace int64 with int32 throughout, the interface included."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.backend.target import data_type
from nnferry.backend.wide_integers import note_overflow
from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.writer.rules.sizes import fits_int32, is_widened, narrowed
from nnferry.ir import INT32, INT64, OPS, Builder, Graph, Node, Value, constant
from nnferry.ir.types import MAX_RANK
from nnferry.ops import RESHAPES
from nnferry.ops.control import branch, inline, loop
from nnferry.ops.slicing import END
from nnferry.passes.rewrite import Rules, reapply

_RULES = Rules()

# A constant beyond int32 compares with any int32 as the nearest one does, or only ever ends up as a slice's bound.
_COMPARING = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_PASSING_ON = ("concat", "where", "gather", *RESHAPES, "minimum", "maximum", "cast")


class Narrowing:
    """A pass, and then a rule. Neither does anything in a graph that needs int64."""

    def __init__(self, profile: str | None) -> None:
        self._name = f"{profile} profile"
        self._is_possible = False

    def start(self, graph: Graph) -> None:
        self._is_possible = _can_narrow(graph)
        if self._is_possible:
            note_overflow(graph, f"the {self._name}")
            if changed := _narrow_interface(graph):
                graph.note(f"{self._name}: int64 became int32 at {', '.join(changed)}; values must fit it")

    def rule(self, b: Builder, node: Node) -> Value | Sequence[Value] | None:
        return _RULES(b, node) if self._is_possible else None


def _can_narrow(graph: Graph) -> bool:
    """uint32 and uint64 are computed in int64, which must then stay."""
    values = (value for node in graph.all_nodes() for value in (*node.operands, *node.outputs))
    return not any(value.dtype.kind == "u" and value.dtype.itemsize >= 4 for value in values)


def _narrow_interface(graph: Graph) -> list[str]:
    changed = [value.name or "" for value in graph.inputs if value.dtype == INT64]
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
    return changed


def _narrowed_output(graph: Graph, value: Value) -> Value:
    if value.dtype != INT64:
        return value
    return _checked(value) if value.is_constant else Builder(graph).cast(value, dtype=INT32)


def _checked(value: Value, is_sentinel: bool = False) -> Value:
    if not is_sentinel and not fits_int32(value):
        raise UnsupportedError("a constant does not fit int32, and the profile has no int64")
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


def _as_int32(b: Builder, values: Sequence[Value]) -> list[Value]:
    return [x if x.dtype != INT64 else _checked(x) if x.is_constant else narrowed(b, x) for x in values]


def _typed_like(b: Builder, values: Sequence[Value], originals: Sequence[Value]) -> list[Value]:
    return [b.cast(value, dtype=original.dtype) for value, original in zip(values, originals, strict=True)]


@_RULES.on("if", "while")
def narrow_control_flow(b: Builder, node: Node) -> list[Value] | None:
    if not any(value.dtype == INT64 for value in (*node.operands, *node.outputs)):
        return None
    flag, *operands = _as_int32(b, node.operands)

    def run(graph: Graph, b: Builder, variables: Sequence[Value] = ()) -> list[Value]:
        arguments = _typed_like(b, [*variables, *operands[len(variables) :]], graph.inputs)
        return _as_int32(b, inline(b, graph, arguments))

    def iteration(b: Builder, variables: list[Value]) -> tuple[Value, list[Value]]:
        proceed, *results = run(node.attrs["body"], b, variables)
        return proceed, results

    if node.op == "while":
        results = loop(b, flag, operands[: len(node.outputs)], iteration)
    else:
        results = branch(b, flag, partial(run, node.attrs["then"]), partial(run, node.attrs["otherwise"]))
    return _typed_like(b, results, node.outputs)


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


def rank_limit(node: Node) -> int:
    """Casts between the two integer widths cancel, so they need no reshapes."""
    is_transient = node.op == "cast" and {node.input(0).dtype, node.output.dtype} == {INT32, INT64}
    return MAX_RANK if is_transient else PORTABLE_RANK
