"""Which operands of a graph are weights."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Sequence

from nnferry.backend.quant_support import Kind, Weight
from nnferry.errors import Error, unknown_name
from nnferry.ir import FLOAT32, Graph, Node, Value
from nnferry.ops import WEIGHTED
from nnferry.ops.quantization import is_stored

_NARROWEST_TABLE = 16  # narrower ones are coordinates or other exact data, not embeddings
_SMALLEST_TABLE = 1 << 12
_SMALLEST_CONSTANT = 1 << 16


def find_weights(graph: Graph) -> list[Weight]:
    weights = []
    for node in graph.all_nodes():
        for position, kind, axis in _roles(node):
            value = node.input(position)
            if is_stored(value) and value.dtype == FLOAT32 and value.size != 0:
                weights.append(Weight(node, position, value, kind, axis))
    return weights


def _roles(node: Node) -> Iterator[tuple[int, Kind, int]]:
    """The position, kind and output channels' axis of each operand that may be a weight."""
    if node.op in ("conv", "conv_transpose") and node.input(1).shape[1] == 1 and node.attrs["groups"] > 1:
        yield 1, "depthwise", 0
    elif node.op in ("conv", "linear"):
        yield 1, "dense", 0
    elif node.op == "conv_transpose":
        yield 1, "transposed", 1
    elif node.op in ("lstm", "gru", "rnn"):
        yield from ((1, "matrix", 0), (2, "matrix", 0))
    elif node.op == "matmul":
        x, y = node.operands
        roles = ((0, x, x.rank - 2 + node.attrs["transpose_x"]), (1, y, y.rank - 1 - node.attrs["transpose_y"]))
        yield from ((position, "matrix", axis) for position, value, axis in roles if _holds(value, _SMALLEST_TABLE))
    elif node.op == "gather" and node.attrs["axis"] == 0 and (table := node.input(0)).rank == 2:
        if _holds(table, _SMALLEST_TABLE) and table.type.static_shape[1] >= _NARROWEST_TABLE:
            yield 0, "table", 0
    elif node.op in ("add", "slice"):  # position embeddings
        large = (position for position, value in enumerate(node.operands) if _holds(value, _SMALLEST_CONSTANT))
        yield from ((position, "constant", 0) for position in large)


def _holds(value: Value, count: int) -> bool:
    return isinstance(value.size, int) and value.size >= count


def last_layers(graph: Graph) -> list[Node]:
    """The layers whose results reach an output through no other, so that nothing mixes their channels any more."""
    reaching, layers = set(graph.outputs), []
    for node in reversed(graph):
        if not reaching.isdisjoint(node.outputs):
            if node.op in WEIGHTED:
                layers.append(node)
            elif node.op not in ("matmul", "shape"):
                reaching.update(node.operands)
    return layers


def layer_name(node: Node) -> str:
    return node.source or node.output.name or node.op


def matching(graph: Graph, patterns: Sequence[str]) -> set[Node]:
    """The nodes whose name, or whose result's or weights' name, fits a pattern. Each pattern must find one."""
    names = {node: _names(node) for node in graph.all_nodes()} if patterns else {}
    found: set[Node] = set()
    for pattern in patterns:
        nodes = {node for node, own in names.items() if pattern in own or fnmatch.filter(own, pattern)}
        if not nodes:
            known = list(dict.fromkeys(_names(weight.node)[0] for weight in find_weights(graph)))
            raise Error(f"--keep-float: {unknown_name(pattern, known, 'layer')}")
        found |= nodes
    return found


def _names(node: Node) -> list[str]:
    label = layer_name(node)
    tensors = (*node.outputs, *(value for value in node.inputs if value is not None and is_stored(value)))
    return [label.rpartition(" (")[0] or label, label, *(value.name.rstrip("@") for value in tensors if value.name)]
