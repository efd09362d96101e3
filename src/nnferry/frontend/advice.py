"""The `--input` and `--output` flags that would leave a source's refused nodes to the app."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from nnferry.support.refusals import CUT_AROUND, cut_with

if TYPE_CHECKING:
    from nnferry.frontend.cut import Linked


def advise_cut(
    nodes: Sequence[Linked],
    refused: Collection[int],
    outputs: Sequence[Any],
    name_of: Callable[[Any], str] = str,
    shape_of: Callable[[Any], str] = lambda tensor: "SHAPE",
) -> str:
    """`refused` holds positions in `nodes`, which are in running order. Each goes with the nearer end of the model."""
    makers: dict[Any, int] = {}
    edges = []
    for position, node in enumerate(nodes):
        edges += [(makers[tensor], tensor, position) for tensor in node.inputs if tensor in makers]
        makers |= dict.fromkeys(node.outputs, position)
    forward = [(maker, reader) for maker, _, reader in edges]
    backward = [(reader, maker) for maker, reader in reversed(forward)]
    from_start, from_end = _depths(len(nodes), forward), _depths(len(nodes), backward)
    early = _reached((node for node in refused if from_start[node] < from_end[node]), backward)
    late = _reached(set(refused) - early, forward)
    kept = set(range(len(nodes))) - early - late

    inputs = [(maker, tensor) for maker, tensor, reader in edges if maker in early and reader in kept]
    last = [(maker, tensor) for maker, tensor, reader in edges if maker in kept and reader in late]
    # The name of a tensor that is written several times stands for its last value.
    if not kept or any(makers[tensor] != maker for maker, tensor in (*inputs, *last)):
        return CUT_AROUND
    intact = [tensor for tensor in outputs if makers.get(tensor) in kept]
    new_outputs = [] if len(intact) == len(outputs) else [*intact, *(tensor for _, tensor in last)]
    new_inputs = [f"{name_of(tensor)}:{shape_of(tensor)}" for _, tensor in inputs]
    return cut_with(new_inputs, map(name_of, new_outputs)) or CUT_AROUND


def _depths(count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """The longest path to each node. Here and below, the edges into a node precede those out of it."""
    depths = [0] * count
    for start, end in edges:
        depths[end] = max(depths[end], depths[start] + 1)
    return depths


def _reached(starts: Iterable[int], edges: Iterable[tuple[int, int]]) -> set[int]:
    reached = set(starts)
    for start, end in edges:
        if start in reached:
            reached.add(end)
    return reached
