"""Branches and loops."""

from __future__ import annotations

from nnferry.formats.tflite.emitter import Emitter, Operator, Subgraph, ints
from nnferry.formats.tflite.kernels.common import Kernels
from nnferry.formats.tflite.placeholders import constrains_sizes
from nnferry.ir import INT32, Graph, Node, TensorType, Value, constant, dims

KERNELS: Kernels = Kernels("control")


def _deferred(out: Emitter, graph: Graph) -> Subgraph:
    """The runtime prepares a subgraph even if it will not run, and fails if the sizes do not suit it.

    It stops at the first result that is sized while running, so a subgraph that is fussy about sizes starts with one.
    """
    subgraph = out.subgraph(graph)
    if constrains_sizes(graph):
        size, unused = Value(TensorType(INT32, (1,))), Value(TensorType(INT32, (dims.fresh(),)))
        gate = [Operator("CAST", [constant([True])], [size], {}), Operator("FILL", [size, ints(0)], [unused], {})]
        subgraph.operators[:0] = gate
    return subgraph


@KERNELS.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    then, otherwise = (_deferred(out, node.attrs[name]) for name in ("then", "otherwise"))
    out.op("IF", node.inputs, node.outputs, then_subgraph_index=then, else_subgraph_index=otherwise)


@KERNELS.emits("while")
def while_loop(out: Emitter, node: Node) -> None:
    """WHILE knows only variables, so the condition is one, and so is each captured value."""
    flag = node.inputs[0]
    body = out.subgraph(node.attrs["body"]) if flag.is_constant else _deferred(out, node.attrs["body"])
    captured = body.inputs[len(node.outputs) :]
    body = Subgraph([Value(flag.type), *body.inputs], [*body.outputs, *captured], body.operators)

    variables, verdict = [Value(value.type) for value in body.inputs], Value(flag.type)
    condition = Subgraph(variables, [verdict], [Operator("LOGICAL_AND", [variables[0]] * 2, [verdict], {})])

    results = [Value(flag.type), *node.outputs, *(Value(value.type) for value in captured)]
    out.op("WHILE", node.inputs, results, cond_subgraph_index=condition, body_subgraph_index=body)
