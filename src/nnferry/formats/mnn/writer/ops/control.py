"""Branches and loops, as subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.half.hazards import layer_name
from nnferry.backend.target import Kernels
from nnferry.formats.mnn import HALF_PRECISION
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.serialize import Table
from nnferry.formats.mnn.writer.storage_types import INT32_MAX, storage
from nnferry.ir import INT32, Graph, Node
from nnferry.ops.loops import stacking_concats

KERNELS: Kernels[Emitter] = Kernels()


def note_control_flow(graph: Graph) -> None:
    """A subgraph keeps float16 copies of its inputs, and does not always renew them. Shielding it from that would
    take a copy of every captured tensor in each iteration.
    """
    if node := next((node for node in graph if node.subgraphs), None):
        graph.note(HALF_PRECISION.warning(f"MNN can then give {layer_name(node)} the values of an earlier run or step"))


def _add_subgraph(inner: Emitter, inputs: list[Tensor], outputs: list[Tensor]) -> Table:
    """The runtime needs a subgraph listed before those that use it, which emitting it first ensures."""
    # Before 3.4, loading a subgraph that gives one tensor twice crashes.
    outputs = [inner.add("Identity", None, x) if x in outputs[:index] else x for index, x in enumerate(outputs)]
    name = f"subgraph_{len(inner.net.subgraphs)}"
    subgraph = {"name": name, "inputs": inputs, "outputs": outputs, "tensors": inner.finish(), "nodes": inner.ops}
    inner.net.subgraphs.append(subgraph)
    return subgraph


def _branch(out: Emitter, graph: Graph) -> Table:
    inner = Emitter(out.net, graph)
    return _add_subgraph(inner, *inner.emit_graph())


def _choose(out: Emitter, count: int, branches: Sequence[Table], operands: Sequence[Tensor]) -> list[Tensor]:
    """An If, whose first operand is the condition."""
    receivers = zip(*([branch["tensors"][index] for index in branch["inputs"]] for branch in branches), strict=True)
    parameters = {
        "then_graph": branches[0]["name"],
        "else_graph": branches[1]["name"],
        "aliases_inputs": [{"data": []}, *({"data": list(dict.fromkeys(names))} for names in receivers)],
    }
    return out.add_many(count, "If", ("IfParam", parameters), *operands)


@KERNELS.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    branches = _branch(out, node.attrs["then"]), _branch(out, node.attrs["otherwise"])
    out.define_all(node.outputs, _choose(out, len(node.outputs), branches, list(map(out.plain, node.operands))))


@KERNELS.emits("while")
def loop(out: Emitter, node: Node) -> None:
    """A variable that only grows by rows is stacked by the runtime, which copies each row once."""
    stacks = stacking_concats(node)
    count = len(node.outputs)
    body = _body(out, node.attrs["body"], stacks)
    operands = list(map(out.plain, node.operands))
    if not stacks or node.input(0).scalar() is True:
        out.define_all(node.outputs, _repeat(out, body, stacks, operands)[:count])
        return
    branches = []
    for runs in (True, False):  # stacking no rows crashes, so a loop that may not run needs a branch around it
        inner = Emitter(out.net, Graph())
        inputs = [inner.placeholder(value.shape, storage(value.dtype)) for value in node.operands[1:]]
        outputs = _repeat(inner, body, stacks, [inner.ints(1), *inputs]) if runs else inputs
        branches.append(_add_subgraph(inner, inputs, outputs[:count]))
    out.define_all(node.outputs, _choose(out, count, branches, operands))


def _body(out: Emitter, graph: Graph, stacks: dict[int, Node]) -> Table:
    """MNN's loop captures nothing, so captured values are carried unchanged, as are the first rows of a stack."""
    inner = Emitter(out.net, graph)
    counter_and_condition = [inner.placeholder((), INT32) for _ in range(2)]
    inputs, outputs = inner.emit_graph({concat: concat.input(1) for concat in stacks.values()})
    proceed, *results = outputs
    carried = [results[i] if i < len(results) and i not in stacks else tensor for i, tensor in enumerate(inputs)]
    rows = [results[position] for position in stacks]
    return _add_subgraph(inner, counter_and_condition + inputs, [proceed, *carried, *rows])


def _repeat(out: Emitter, body: Table, stacks: dict[int, Node], operands: Sequence[Tensor]) -> list[Tensor]:
    """A While on the condition and the variables. Gives the variables."""
    count = len(operands) - 1
    parameters = ("WhileParam", {"body_graph": body["name"]})
    results = out.add_many(count + len(stacks), "While", parameters, out.ints(INT32_MAX), *operands)
    for (position, concat), rows in zip(stacks.items(), results[count:], strict=True):
        rows = out.after_rank_change(out.squeeze(rows, [1]), concat.output)
        results[position] = out.add("Concat", ("Axis", {"axis": 0}), results[position], rows)
    return results[:count]
