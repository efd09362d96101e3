"""Branches and loops."""

from __future__ import annotations

from nnferry.formats.tflite.emitter import Emitter, Operator, Subgraph
from nnferry.formats.tflite.kernels.common import Kernels
from nnferry.ir import Node, Value

KERNELS: Kernels = Kernels("control")


@KERNELS.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    then, otherwise = (out.subgraph(node.attrs[name]) for name in ("then", "otherwise"))
    out.op("IF", node.inputs, node.outputs, then_subgraph_index=then, else_subgraph_index=otherwise)


@KERNELS.emits("while")
def while_loop(out: Emitter, node: Node) -> None:
    """WHILE knows only variables, so the condition is one, and so is each captured value."""
    body = out.subgraph(node.attrs["body"])
    flag, captured = node.inputs[0], body.inputs[len(node.outputs) :]
    body = Subgraph([Value(flag.type), *body.inputs], [*body.outputs, *captured], body.operators)

    variables, verdict = [Value(value.type) for value in body.inputs], Value(flag.type)
    condition = Subgraph(variables, [verdict], [Operator("LOGICAL_AND", [variables[0]] * 2, [verdict], {})])

    results = [Value(flag.type), *node.outputs, *(Value(value.type) for value in captured)]
    out.op("WHILE", node.inputs, results, cond_subgraph_index=condition, body_subgraph_index=body)
