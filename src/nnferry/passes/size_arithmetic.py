"""Recompute sizes in the shortest way, in place of the source's own shape arithmetic."""

from __future__ import annotations

from nnferry.ir import Builder, Graph, Value, dims
from nnferry.passes.rewrite import remove_dead_nodes


def rebuild_size_arithmetic(graph: Graph) -> None:
    """Where a small integer tensor follows from the inputs' shapes, compute it from those.

    Inner tensors then lose their Shape users, which would block fusions and split a delegate's partition.
    """
    given = {size for value in graph.inputs for size in value.shape if isinstance(size, dims.Sym)}
    if not given:
        return
    b = Builder(graph)
    rebuilt: dict[Value, Value] = {}
    for node in list(graph):
        if node.output.tracked is not None and _follows_from(node.output, given):
            continue
        b.before = node
        b.source = node.source
        for position, value in enumerate(node.inputs):
            if value is not None and value.producer is not None and _follows_from(value, given):
                if value not in rebuilt:
                    elements = value.elements()
                    rebuilt[value] = b.value(elements if value.rank else elements[0], value.dtype)
                node.set_input(position, rebuilt[value])
    remove_dead_nodes(graph)


def _follows_from(value: Value, given: set[dims.Sym]) -> bool:
    if value.tracked is None or value.rank > 1 or value.dtype.kind != "i":
        return False
    return all(e is not None and dims.is_short(e) and dims.symbols_in(e) <= given for e in value.elements())
