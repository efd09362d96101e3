"""The one message that names all that cannot be converted, and the cut that would leave it out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.interface import Interface
from nnferry.formats.tensorflow.reader.nodes import FORWARD, SourceNode, origin, reachable, tensor_name
from nnferry.formats.tensorflow.reader.values import Poison
from nnferry.support.refusals import CUT_AROUND, refusal

_MAX_SUGGESTED = 4


def refusal_of(poisons: Sequence[Poison], interface: Interface, heading: str) -> UnsupportedError:
    found, seen = list(poisons), set(poisons)
    for poison in found:
        found += [cause for cause in dict.fromkeys(poison.causes) if cause not in seen]
        seen.update(poison.causes)
    refused = [(poison.reason, poison.node) for poison in reversed(found) if poison.reason and poison.node]
    cut = _suggest_cut(interface, {node for _, node in refused})
    advice = f"cut the graph with {cut}, and do that part in your application" if cut else CUT_AROUND
    return refusal(heading, [(reason, node.name) for reason, node in refused], advice)


def _suggest_cut(interface: Interface, refused: set[SourceNode]) -> str:
    """Each refused node goes with the nearer end of the model."""
    function = interface.function
    plan = function.plan(frozenset(range(len(function.results))))
    planned = [(node, used) for node, used in plan.nodes if node.op not in (FORWARD, "Identity")]
    nodes = [node for node, _ in planned]
    readers: dict[SourceNode, list[SourceNode]] = {node: [] for node in nodes}
    sources: dict[SourceNode, list[SourceNode]] = {node: [] for node in nodes}
    edges = [(origin(node.inputs[at]), node) for node, used in planned for at in sorted(node.needed_inputs(used))]
    edges = [(tensor, node) for tensor, node in edges if tensor[0] in readers]
    for (source, _), node in edges:
        readers[source].append(node)
        sources[node].append(source)
    before, after = _distances(nodes, sources.__getitem__), _distances(nodes[::-1], readers.__getitem__)
    operators = [node for node in nodes if node in refused and node.inputs]
    early = _closure([node for node in operators if before[node] < after[node]], sources)
    late = _closure([node for node in operators if node not in early], readers)
    inputs = [tensor for tensor, node in edges if tensor[0] in early and node not in early and tensor[0].inputs]
    dropped = late | refused
    last = [tensor for tensor, node in edges if node in late and tensor[0] not in dropped and tensor[0].inputs]
    results = zip(interface.outputs, function.results, strict=True)
    outputs = [*(name for name, tensor in results if late and origin(tensor)[0] not in late), *map(tensor_name, last)]
    return " ".join([*_options("--input {}:SHAPE", map(tensor_name, inputs)), *_options("--output {}", outputs)])


def _distances(
    nodes: Sequence[SourceNode], neighbors: Callable[[SourceNode], list[SourceNode]]
) -> dict[SourceNode, int]:
    distances: dict[SourceNode, int] = {}
    for node in nodes:
        distances[node] = max((distances[other] + 1 for other in neighbors(node)), default=0)
    return distances


def _closure(nodes: list[SourceNode], neighbors: dict[SourceNode, list[SourceNode]]) -> set[SourceNode]:
    return set(reachable(nodes, neighbors.__getitem__))


def _options(pattern: str, given: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(given))
    options = [pattern.format(name) for name in names[:_MAX_SUGGESTED]]
    return [*options, "..."] if len(names) > _MAX_SUGGESTED else options
