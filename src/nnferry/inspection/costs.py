"""Count a graph's parameters and arithmetic, by the source's nodes."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from nnferry.inspection.facts import LargeTensor, LayerCost
from nnferry.ir import Dim, Graph, Node, Sym, Value, dims
from nnferry.ops import WEIGHTED
from nnferry.ops.quantization import stored_form
from nnferry.report import Tensor
from nnferry.samples.metrics import computing_node, computing_op
from nnferry.source import describe

_LISTED_TENSORS = 5
_SOURCE = re.compile(r"(.*) \(([^()]+)\)", re.DOTALL)


def batch_sizes(graph: Graph) -> set[Sym]:
    """The dynamic sizes that stand only on the inputs' first axes. They are counted as 1."""
    first, others = (
        {size for value in graph.inputs for size in value.shape[part]} for part in (slice(1), slice(1, None))
    )
    return {size for size in first - others if isinstance(size, Sym)}


def _count(size: Dim, batches: set[Sym]) -> int | None:
    return dims.substitute(size, lambda symbol: 1) if dims.symbols_in(size) <= batches else None


def _products(node: Node) -> Dim:
    """A loop's body counts once, and a conditional as both its branches."""
    operands = node.operands
    match node.op:
        case "conv" | "deform_conv" | "linear":
            return node.output.size * dims.product(operands[1].shape[1:])
        case "conv_transpose":
            return operands[0].size * dims.product(operands[1].shape[1:])
        case "matmul":
            return node.output.size * operands[0].shape[-2 if node.attrs["transpose_x"] else -1]
        case "attention":
            query, key, value = operands[:3]
            return dims.product(node.output.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        case "lstm" | "gru" | "rnn":
            x, weight, recurrence = operands[:3]
            return dims.product(x.shape[:2]) * (weight.size + recurrence.size)
    return sum((_products(inner) for graph in node.subgraphs for inner in graph), 0)


def _weights(nodes: Iterable[Node]) -> Iterator[Value]:
    """Learnt tensors: not shapes, axes and lone numbers."""
    for node in nodes:
        for value in filter(None, node.inputs):
            if (
                value.weights is not None
                and value.weights.size > 1
                and (value.is_float or value.dtype.itemsize == 1 or node.op == "dequantize")
            ):
                yield value
        for graph in node.subgraphs:
            yield from _weights(graph)


def parameter_count(nodes: Iterable[Node]) -> int:
    return sum(value.weights.size for value in set(_weights(nodes)) if value.weights is not None)


def layer_costs(graph: Graph) -> tuple[list[LayerCost], list[int | None]]:
    """The layers, and the one that gives each output."""
    batches, layers = batch_sizes(graph), []
    maker = {value: -1 - position for position, value in enumerate(graph.inputs)}
    for position, (source, run) in enumerate(itertools.groupby(graph, lambda node: node.source)):
        nodes = list(run)
        reads = {maker[value]: None for node in nodes for value in node.inputs if value in maker}
        maker |= {value: position for node in nodes for value in node.outputs}
        name, kind = found.groups() if (found := _SOURCE.fullmatch(source)) else (source, nodes[-1].op)
        products = _count(sum(map(_products, nodes), 0), batches)
        results, count = _results(nodes), parameter_count(nodes)
        layers.append(LayerCost(name, kind, results, tuple(reads), count, products, _precision(nodes)))
    return layers, list(map(maker.get, graph.outputs))


def _precision(nodes: Sequence[Node]) -> str:
    layer = next((node for node in nodes if node.op in WEIGHTED), None)
    weights = layer and computing_node(layer.input(1), ())
    stored = stored_form(weights.output if weights else None)
    if layer is None or stored is None:
        return str(nodes[-1].output.dtype.name) if nodes[-1].outputs else ""
    data, params = stored
    if params is None:
        return "fp16"
    if computing_op(layer.input(0), ()) == "dequantize":
        return "int8"
    return "dynamic" if params.dynamic else f"w{params.bits or 8 * data.dtype.itemsize}"


def _results(nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    inside = set(nodes)
    leaving = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users)]
    return tuple(describe(value, value.name or "") for value in leaving)


def largest_tensors(graph: Graph) -> list[LargeTensor]:
    """The largest weights, and then the largest of the computed tensors whose size is known."""
    batches = batch_sizes(graph)
    weights = {value: node for node in graph for value in _weights([node])}
    computed = {value: node for node in graph for value in node.outputs if value.name}
    found = []
    for values in (weights, computed):
        sizes = {value: (_count(value.size, batches) or 0) * value.dtype.itemsize for value in values}
        for value in heapq.nlargest(_LISTED_TENSORS, filter(sizes.get, sizes), key=sizes.__getitem__):
            name = value.name or f"of {values[value].source}"
            found.append(LargeTensor(describe(value, name), sizes[value], value.is_constant))
    return found
