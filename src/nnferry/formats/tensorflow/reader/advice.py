"""The one message that names all that cannot be converted, and the cut that would leave it out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from nnferry.formats.tensorflow.reader.interface import Interface
from nnferry.formats.tensorflow.reader.nodes import FORWARD, SourceNode, origin, reachable, tensor_name
from nnferry.formats.tensorflow.reader.values import Poison
from nnferry.support.refusals import Refusals

_MAX_SUGGESTED = 4


def refuse(poisons: Sequence[Poison], interface: Interface, heading: str) -> None:
    found, seen = list(poisons), set(poisons)
    for poison in found:
        found += [cause for cause in dict.fromkeys(poison.causes) if cause not in seen]
        seen.update(poison.causes)
    refusals, refused = Refusals(), set()
    for poison in reversed(found):
        if poison.reason is not None and poison.step is not None:
            refusals.add(poison.reason, poison.step.name)
            refused.add(poison.step)
    if cut := _suggest_cut(interface, refused):
        refusals.raise_if_any(heading, f"cut the graph with {cut}, and do that part in your application")
    refusals.raise_if_any(heading)


def _suggest_cut(interface: Interface, refused: set[SourceNode]) -> str:
    """Each refused step goes with the nearer end of the model."""
    function = interface.function
    plan = function.plan(frozenset(range(len(function.results))))
    planned = [(step, used) for step, used in plan.steps if step.op not in (FORWARD, "Identity")]
    steps = [step for step, _ in planned]
    readers: dict[SourceNode, list[SourceNode]] = {step: [] for step in steps}
    sources: dict[SourceNode, list[SourceNode]] = {step: [] for step in steps}
    edges = [(origin(step.inputs[at]), step) for step, used in planned for at in sorted(step.needed_inputs(used))]
    edges = [(tensor, step) for tensor, step in edges if tensor[0] in readers]
    for (source, _), step in edges:
        readers[source].append(step)
        sources[step].append(source)
    before, after = _distances(steps, sources.__getitem__), _distances(steps[::-1], readers.__getitem__)
    operators = [step for step in steps if step in refused and step.inputs]
    early = _closure([step for step in operators if before[step] < after[step]], sources)
    late = _closure([step for step in operators if step not in early], readers)
    inputs = [tensor for tensor, step in edges if tensor[0] in early and step not in early and tensor[0].inputs]
    dropped = late | refused
    last = [tensor for tensor, step in edges if step in late and tensor[0] not in dropped and tensor[0].inputs]
    results = zip(interface.outputs, function.results, strict=True)
    outputs = [*(name for name, tensor in results if late and origin(tensor)[0] not in late), *map(tensor_name, last)]
    return " ".join([*_options("--input {}:SHAPE", map(tensor_name, inputs)), *_options("--output {}", outputs)])


def _distances(
    steps: Sequence[SourceNode], neighbors: Callable[[SourceNode], list[SourceNode]]
) -> dict[SourceNode, int]:
    distances: dict[SourceNode, int] = {}
    for step in steps:
        distances[step] = max((distances[other] + 1 for other in neighbors(step)), default=0)
    return distances


def _closure(steps: list[SourceNode], neighbors: dict[SourceNode, list[SourceNode]]) -> set[SourceNode]:
    return set(reachable(steps, neighbors.__getitem__))


def _options(pattern: str, given: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(given))
    return [pattern.format(name) for name in names[:_MAX_SUGGESTED]] + ["..."] * (len(names) > _MAX_SUGGESTED)
