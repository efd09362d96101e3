"""The invariants that every pass must keep. Tests check them after each pass; a conversion never loads this module."""

from __future__ import annotations

from nnferry.errors import Error
from nnferry.ir.builder import result_types
from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.op import OPS
from nnferry.ir.types import TensorType


class BrokenGraphError(AssertionError):
    """A fault of the pass that ran last, never of the model."""


def check(graph: Graph) -> None:
    """Raise `BrokenGraphError` unless the graph and all its subgraphs are well formed."""
    _expect(len(graph.outputs) == len(graph.output_names), graph.sink, "has not one name for each output")
    defined: set[Value] = set()
    for value in graph.inputs:
        _check_definition(graph, None, value, defined)
    for node in _linked_nodes(graph):
        _check_operands(graph, node, defined)
        for value in node.outputs:
            _check_definition(graph, node, value, defined)
        _check_subgraphs(node)
        _check_types(node)
    _expect(None not in graph.sink.inputs, graph.sink, "lacks an output")
    _check_operands(graph, graph.sink, defined)


def _expect(condition: object, subject: Node | Value, fault: str) -> None:
    if not condition:
        raise BrokenGraphError(f"{subject} {fault}")


def _linked_nodes(graph: Graph) -> list[Node]:
    """The graph's own iterator would step over a broken link."""
    nodes: list[Node] = []
    node = graph.sink
    while True:
        _expect(node.graph is graph, node, "is in the list of a graph that it does not belong to")
        _expect(node.next.previous is node, node, "is not linked back from the next node")
        node = node.next
        if node is graph.sink:
            return nodes
        nodes.append(node)


def _check_definition(graph: Graph, producer: Node | None, value: Value, defined: set[Value]) -> None:
    _expect(value not in defined, value, "is defined twice")
    _expect(not value.is_constant, value, "is both defined and constant")
    _expect(value.graph is graph and value.producer is producer, value, "does not lead back to its definition")
    for user, position in value.uses:
        is_read = user.graph is graph and user.inputs[position : position + 1] == [value]
        _expect(is_read, value, "lists a use that its graph does not have")
    defined.add(value)


def _check_operands(graph: Graph, node: Node, defined: set[Value]) -> None:
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        _expect((node, position) in value.uses, node, "is missing from the uses of an operand")
        if value.weights is not None:
            is_alike = (value.weights.dtype, value.weights.shape) == (value.dtype, value.shape)
            _expect(is_alike, value, "has data of another type")
        else:
            _expect(value.graph is graph, node, "reads a value of another graph, and not through an input")
            _expect(value in defined, node, "reads a value that is not defined before it")


def _check_subgraphs(node: Node) -> None:
    """A subgraph takes every operand after the condition. A loop's body gives the condition and its variables."""
    for subgraph in node.subgraphs:
        _expect(subgraph.owner is node, node, "does not own its subgraph")
        check(subgraph)
        _expect_alike(node, "subgraph inputs", _types(subgraph.inputs), _types(node.operands[1:]))
        results = [node.input(0), *node.outputs] if node.op == "while" else node.outputs
        _expect_alike(node, "subgraph outputs", _types(subgraph.outputs), _types(results))


def _check_types(node: Node) -> None:
    _expect(node.op in OPS, node, "is of no declared op")
    _expect(len(node.inputs) >= OPS[node.op].arity, node, "has too few operands")
    try:
        inferred = result_types(OPS[node.op], node.inputs, node.attrs)
    except (Error, TypeError) as error:
        raise BrokenGraphError(f"{node} breaks its type rule: {error}") from error
    _expect_alike(node, "results", _types(node.outputs), inferred)


def _types(values: list[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _expect_alike(node: Node, what: str, found: list[TensorType], wanted: list[TensorType]) -> None:
    if len(found) != len(wanted) or not all(map(_agree, found, wanted)):
        raise BrokenGraphError(f"{node} has the {what} {list(map(str, found))}, not {list(map(str, wanted))}")


def _agree(one: TensorType, other: TensorType) -> bool:
    """A rewrite may know a size better than a type rule does, or by another symbol, so only numbers must match."""
    if one.dtype != other.dtype or len(one.shape) != len(other.shape):
        return False
    return all(a == b for a, b in zip(one.shape, other.shape, strict=True) if isinstance(a, int) and isinstance(b, int))
