"""Branches and loops.

They run in a backend of their own, and each backend reuses a tensor's memory after the last reader that it knows of.
So whatever passes between the two is a copy that nothing else reads.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.target import Kernels
from nnferry.formats.circle.writer.ops.movement import duplicate
from nnferry.formats.tflite.writer.emitter import Emitter, Operator, Subgraph, ints
from nnferry.ir import INT32, Graph, Node, TensorType, Value

KERNELS: Kernels[Emitter] = Kernels()


def _operands(out: Emitter, node: Node) -> list[Value]:
    """Constants too: onert mixes up those that both backends read."""
    return [duplicate(out, x, Value(x.type)) for x in node.operands]


def _twins(values: Sequence[Value]) -> list[Value]:
    return [Value(value.type) for value in values]


def _sized_late(sources: Sequence[Value], results: Sequence[Value]) -> list[Operator]:
    """Copies through a computed shape, after which onert works out no size until it runs."""
    operators = []
    for source, result in zip(sources, results, strict=True):
        if source.rank == 0:
            operators.append(Operator("SQUEEZE", [source], [result], {}))
        else:
            sizes = Value(TensorType(INT32, (source.rank,)))
            operators.append(Operator("SHAPE", [source], [sizes], {"out_type": "INT32"}))
            operators.append(Operator("RESHAPE", [source, sizes], [result], {}))
    return operators


def _scalar_sized_late(source: Value, result: Value) -> list[Operator]:
    """By way of a vector, since a scalar has no shape to compute."""
    early, late = (Value(source.type.with_shape([1])) for _ in range(2))
    return [
        Operator("RESHAPE", [source, ints([1])], [early], {}),
        *_sized_late([early], [late]),
        Operator("SQUEEZE", [late], [result], {}),
    ]


def _branch(out: Emitter, graph: Graph, results: Sequence[Value], all_late: bool = False) -> Subgraph:
    """onert sizes both branches ahead, even one that will not run, and gives the results the first one's sizes."""
    inner = out.subgraph(graph)
    if not all_late and all(value.type.is_static for value in (*graph.inputs, *results)):
        return inner
    inputs = _twins(inner.inputs)
    outputs = _twins(inner.outputs)
    operators = [*_sized_late(inputs, inner.inputs), *inner.operators]
    for source, result in zip(inner.outputs, outputs, strict=True):
        if all_late and source.rank == 0:
            operators += _scalar_sized_late(source, result)
        else:
            operators += _sized_late([source], [result])
    return Subgraph(inputs, outputs, operators)


def _may_size_late(graph: Graph, results: Sequence[Value]) -> bool:
    values = [*graph.inputs, *results, *(value for node in graph.all_nodes() for value in node.outputs)]
    return not all(value.type.is_static for value in values)


@KERNELS.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    """A result that the first branch sizes late has no memory, unless the second one sizes it late too."""
    then = _branch(out, node.attrs["then"], node.outputs)
    is_late = _may_size_late(node.attrs["then"], node.outputs)
    otherwise = _branch(out, node.attrs["otherwise"], node.outputs, all_late=is_late)
    out.op("IF", _operands(out, node), node.outputs, then_subgraph_index=then, else_subgraph_index=otherwise)


@KERNELS.emits("while")
def while_loop(out: Emitter, node: Node) -> None:
    """WHILE knows only variables, so the condition is one, and so is each captured value."""
    flag = node.input(0)
    body = out.subgraph(node.attrs["body"])
    captured = body.inputs[len(node.outputs) :]
    body = Subgraph([Value(flag.type), *body.inputs], [*body.outputs, *captured], body.operators)

    variables = _twins(body.inputs)
    verdict = Value(flag.type)
    condition = Subgraph(variables, [verdict], [Operator("CAST", variables[:1], [verdict], {})])

    results = [Value(flag.type), *node.outputs, *_twins(captured)]
    out.op("WHILE", _operands(out, node), results, cond_subgraph_index=condition, body_subgraph_index=body)
