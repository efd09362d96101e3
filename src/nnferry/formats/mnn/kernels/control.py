"""Branches and loops, as subgraphs."""

from __future__ import annotations

from nnferry.formats.mnn.carriers import INT32_MAX
from nnferry.formats.mnn.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.storage import Table
from nnferry.ir import Graph, Node


def _add_subgraph(inner: Emitter, inputs: list[Tensor], outputs: list[Tensor], names: list[str]) -> Table:
    """The runtime needs a subgraph listed before those that use it, which emitting it first ensures."""
    name = f"subgraph_{len(inner.model.subgraphs)}"
    subgraph = {"name": name, "inputs": inputs, "outputs": outputs, "tensors": names, "nodes": inner.ops}
    inner.model.subgraphs.append(subgraph)
    return subgraph


def _branch(out: Emitter, graph: Graph) -> Table:
    inner = Emitter(out.model, graph)
    return _add_subgraph(inner, *inner.emit_graph())


@TARGET.emits("if")
def conditional(out: Emitter, node: Node) -> None:
    branches = _branch(out, node.attrs["then"]), _branch(out, node.attrs["otherwise"])
    receivers = zip(*([branch["tensors"][index] for index in branch["inputs"]] for branch in branches), strict=True)
    parameters = {
        "then_graph": branches[0]["name"],
        "else_graph": branches[1]["name"],
        "aliases_inputs": [{"data": []}, *({"data": list(names)} for names in receivers)],
    }
    results = out.add_many(len(node.outputs), "If", ("IfParam", parameters), *map(out.plain, node.inputs))
    out.define_all(node.outputs, results)


@TARGET.emits("while")
def loop(out: Emitter, node: Node) -> None:
    """MNN's loop captures nothing, so captured values are carried unchanged. Its counter goes unused."""
    inner = Emitter(out.model, node.attrs["body"])
    unused = [inner.add("Input", ("Input", {"dims": [], "dtype": "DT_INT32", "dformat": "NCHW"})) for _ in range(2)]
    inputs, outputs, names = inner.emit_graph()
    body = _add_subgraph(inner, unused + inputs, outputs + inputs[len(node.outputs) :], names)
    operands = out.ints(INT32_MAX), *map(out.plain, node.inputs)
    results = out.add_many(len(inputs), "While", ("WhileParam", {"body_graph": body["name"]}), *operands)
    out.define_all(node.outputs, results[: len(node.outputs)])
