"""Control flow. Build it with `branch` and `loop`, whose callbacks may use outer values freely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnferry.errors import Error, UnsupportedError
from nnferry.ir import (
    BOOL,
    Array,
    Attributes,
    Builder,
    Graph,
    Operand,
    OpName,
    ShapeError,
    TensorType,
    Value,
    dims,
    op,
    require,
)
from nnferry.ir.evaluate import Compute, evaluate_graph
from nnferry.ir.types import format_shape

MAX_NESTING = 32
_MAX_EVALUATED_ITERATIONS = 1_000_000

BranchBody = Callable[[Builder], Sequence[Value]]
LoopBody = Callable[[Builder, list[Value]], tuple[Operand, Sequence[Value]]]


class RankMismatchError(UnsupportedError):
    """A value's rank would depend on the path taken."""


def _common_type(one: TensorType, other: TensorType, what: str) -> TensorType:
    require(one.dtype == other.dtype, f"{what} is either {one} or {other}")
    if len(one.shape) != len(other.shape):
        shapes = f"{format_shape(one.shape)} or {format_shape(other.shape)}"
        raise RankMismatchError(f"{what} has the shape {shapes}, but ranks must be fixed; pin the shapes with --input")
    return one.with_shape(a if a == b else dims.fresh() for a, b in zip(one.shape, other.shape, strict=True))


@op("if", foldable=False)
def conditional(condition: Value, *captured: Value, then: Graph, otherwise: Graph) -> list[TensorType]:
    """The condition is a bool scalar. Both graphs take every captured value."""
    require(len(then.outputs) == len(otherwise.outputs) > 0, "the branches give different numbers of results")
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    return [_common_type(one.type, other.type, "a branch's result") for one, other in pairs]


@conditional.reference
def _(condition: Array, *captured: Array, then: Graph, otherwise: Graph, compute: Compute | None = None) -> list[Array]:
    return evaluate_graph(then if condition else otherwise, captured, compute=compute)


@op("while", foldable=False)
def while_loop(condition: Value, *operands: Value, body: Graph) -> list[TensorType]:
    """Operands after the bool scalar condition are the carried values, then the captured ones.

    The body takes them all, and gives the next condition and the next carried values. The results are the last ones.
    """
    carried = operands[: len(body.outputs) - 1]
    return [
        _common_type(start.type, inner.type, "a loop's variable")
        for start, inner in zip(carried, body.inputs, strict=False)
    ]


@while_loop.reference
def _(condition: Array, *operands: Array, body: Graph, compute: Compute | None = None) -> list[Array]:
    carried = list(operands[: len(body.outputs) - 1])
    captured = operands[len(body.outputs) - 1 :]
    for _iteration in range(_MAX_EVALUATED_ITERATIONS):
        if not condition:
            return carried
        condition, *carried = evaluate_graph(body, [*carried, *captured], compute=compute)
    raise UnsupportedError(f"a loop did not end within {_MAX_EVALUATED_ITERATIONS} iterations")


def _nested(b: Builder) -> Builder:
    depth = 0
    outer = b
    while outer.parent is not None:
        depth = depth + 1
        outer = outer.parent
    if depth >= MAX_NESTING:
        raise UnsupportedError(f"control flow is nested more than {MAX_NESTING} deep").at(b.source)
    return Builder(Graph(), source=b.source, parent=b)


def _flag(b: Builder, condition: Operand) -> Value:
    value = b.value(condition, BOOL)
    if value.dtype != BOOL:
        raise ShapeError(f"a condition must be bool, not {value.type}").at(b.source)
    return b.reshape(value, [])


def _close(graphs: Sequence[Graph]) -> list[Value]:
    """Turn the outer values that the graphs use into inputs of each, and return those values."""
    for graph in graphs:
        for node in reversed(graph):
            graph.remove_if_unused(node)
    uses = [
        (graph, node, position, value)
        for graph in graphs
        for node in [*graph, graph.sink]
        for position, value in enumerate(node.inputs)
        if value is not None and not value.is_constant and value.graph is not graph
    ]
    captured = list(dict.fromkeys(value for *_, value in uses))
    inner = {(graph, value): graph.add_input(value.type) for graph in graphs for value in captured}
    for graph, node, position, value in uses:
        inner[graph, value].tracked = value.tracked
        node.set_input(position, inner[graph, value])
    return captured


def branch(b: Builder, condition: Operand, then: BranchBody, otherwise: BranchBody) -> list[Value]:
    """The results of one callback or the other. A constant condition builds only its own branch, in place."""
    flag = _flag(b, condition)
    if flag.is_constant:
        return list((then if flag.scalar() else otherwise)(b))
    graphs: list[Graph] = []
    try:
        for build in (then, otherwise):
            inner = _nested(b)
            graphs.append(inner.graph)
            for value in build(inner):
                inner.graph.add_output(value)
        if not graphs[0].outputs and not graphs[1].outputs:
            return []
        return b.emit("if", flag, *_close(graphs), then=graphs[0], otherwise=graphs[1])
    finally:
        _discard_unowned(graphs)


def _discard_unowned(graphs: Sequence[Graph]) -> None:
    """An abandoned graph must not count among the users of outer values."""
    for graph in graphs:
        if graph.owner is None:
            graph.discard()


def loop(b: Builder, condition: Operand, initial: Sequence[Operand], body: LoopBody) -> list[Value]:
    """`while condition: condition, carried = body(builder, carried)`, giving the last carried values.

    The callback is called again whenever a carried value's size turns out to change between iterations.
    """
    flag = _flag(b, condition)
    start = [b.value(value) for value in initial]
    if flag.scalar() is False or not start:
        return start
    types = [value.type for value in start]
    widened: set[tuple[int, int]] = set()
    while True:
        inner = _nested(b)
        try:
            proceed, results = body(inner, [inner.graph.add_input(type) for type in types])
            changed = _changed_axes(types, results, b.source) - widened
            if not changed:
                for value in (_flag(inner, proceed), *results):
                    inner.graph.add_output(value)
                return b.emit("while", flag, *start, *_close([inner.graph]), body=inner.graph)
        finally:
            _discard_unowned([inner.graph])
        widened |= changed
        types = [
            type.with_shape(dims.fresh() if (index, axis) in changed else size for axis, size in enumerate(type.shape))
            for index, type in enumerate(types)
        ]


def _changed_axes(types: Sequence[TensorType], results: Sequence[Value], source: str) -> set[tuple[int, int]]:
    try:
        require(len(results) == len(types), f"a loop takes {len(types)} values but gives {len(results)}")
        return {
            (index, axis)
            for index, (before, after) in enumerate(zip(types, results, strict=True))
            for axis, size in enumerate(_common_type(before, after.type, "a loop's variable").shape)
            if size != before.shape[axis]
        }
    except Error as error:
        raise error.at(source) from None


def inline(b: Builder, graph: Graph, arguments: Sequence[Value], wanted: Sequence[Value] = ()) -> list[Value]:
    """Apply a graph's nodes to other inputs, inferring types and folding afresh. `wanted` replaces its outputs."""
    values: dict[Value | None, Any] = dict(zip(graph.inputs, arguments, strict=True))
    outer_source = b.source
    for node in graph:
        b.source = node.source
        results = apply(b, node.op, [values.get(value, value) for value in node.inputs], node.attrs)
        for old, new in zip(node.outputs, results, strict=True):
            values[old] = new
            if new.name is None and not new.is_constant:
                new.name = old.name
    b.source = outer_source
    return [values.get(value, value) for value in wanted or graph.outputs]


def apply(b: Builder, name: OpName, operands: Sequence[Any], attrs: Attributes) -> list[Value]:
    """`b.apply`, for the op and attributes of an existing node: its subgraphs are rebuilt, not shared."""
    if name == "if":
        then = attrs["then"]
        otherwise = attrs["otherwise"]
        captured = operands[1:]
        return branch(b, operands[0], lambda b: inline(b, then, captured), lambda b: inline(b, otherwise, captured))
    if name == "while":
        count = len(attrs["body"].outputs)

        def body(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
            proceed, *results = inline(b, attrs["body"], [*carried, *operands[count:]])
            return proceed, results

        return loop(b, operands[0], operands[1:count], body)
    return b.apply(name, *operands, **attrs)
