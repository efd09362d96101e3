"""Branches and loops.

The runtime has a static and a dynamic way to run each. It prepares every subgraph ahead, whether or not it will run,
and picks the dynamic way if preparation meets a result that is sized while running. Where that choice would go wrong,
a subgraph starts with such a result.
"""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, Operator, Subgraph, ints
from nnferry.formats.tflite.writer.placeholders import constrains_sizes
from nnferry.ir import INT32, Graph, Node, TensorType, Value, constant, dims

KERNELS: Kernels[Emitter] = Kernels()


def _subgraph(out: Emitter, graph: Graph, prepared_late: bool) -> Subgraph:
    subgraph = out.subgraph(graph)
    if prepared_late:
        size = Value(TensorType(INT32, (1,)))
        unused = Value(TensorType(INT32, (dims.fresh(),)))
        gate = Operator("FILL", [size, ints(0)], [unused], {}, is_pinned=True)
        subgraph.operators[:0] = [Operator("CAST", [constant([True])], [size], {}), gate]
    return subgraph


@KERNELS.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    """Sizes must not fail the branch that is not taken. And a branch that has run the static way writes to freed
    memory if, at other sizes, it runs the dynamic way.
    """
    branches = node.attrs["then"], node.attrs["otherwise"]
    may_switch = not all(value.type.is_static for branch in branches for value in branch.outputs)
    then, otherwise = (_subgraph(out, branch, may_switch or constrains_sizes(branch)) for branch in branches)
    out.op("IF", node.inputs, node.outputs, then_subgraph_index=then, else_subgraph_index=otherwise)


def _may_pass_for_static(node: Node) -> bool:
    """The runtime overlooks a variable whose first size goes from 0 to 1, or back."""
    body = node.attrs["body"]
    return any(
        before.shape != after.shape
        and not (dims.surely_le(1, start.shape[0]) and dims.surely_le(before.shape[0], after.shape[0]))
        for start, before, after in zip(node.operands[1:], body.inputs, body.outputs[1:], strict=False)
    )


def _is_static_until_resized(body: Graph) -> bool:
    """Release 2.14 cannot prepare such a body a second time."""
    keeps_sizes = all(before.shape == after.shape for before, after in zip(body.inputs, body.outputs[1:], strict=False))
    return keeps_sizes and not all(value.type.is_static for value in body.inputs)


@KERNELS.emits("while")
def while_loop(out: Emitter, node: Node) -> None:
    """WHILE knows only variables, so the condition is one, and so is each captured value."""
    flag = node.input(0)
    graph = node.attrs["body"]
    may_fail_unrun = not flag.is_constant and constrains_sizes(graph)
    body = _subgraph(out, graph, _may_pass_for_static(node) or _is_static_until_resized(graph) or may_fail_unrun)
    captured = body.inputs[len(node.outputs) :]
    body = Subgraph([Value(flag.type), *body.inputs], [*body.outputs, *captured], body.operators)

    variables = [Value(value.type) for value in body.inputs]
    verdict = Value(flag.type)
    condition = Subgraph(variables, [verdict], [Operator("LOGICAL_AND", [variables[0]] * 2, [verdict], {})])

    results = [Value(flag.type), *node.outputs, *(Value(value.type) for value in captured)]
    out.op("WHILE", node.inputs, results, cond_subgraph_index=condition, body_subgraph_index=body)
