"""The one message that names all that cannot be converted, and the cut that would leave it out."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.interface import Interface
from nnferry.formats.tensorflow.reader.nodes import FORWARD, SourceNode, Tensor, origin, tensor_name
from nnferry.formats.tensorflow.reader.values import Poison
from nnferry.frontend.advice import advise_cut
from nnferry.support.record import Record
from nnferry.support.refusals import refusal


def refusal_of(poisons: Sequence[Poison], interface: Interface, heading: str) -> UnsupportedError:
    found, seen = list(poisons), set(poisons)
    for poison in found:
        found += [cause for cause in dict.fromkeys(poison.causes) if cause not in seen]
        seen.update(poison.causes)
    refused = [(poison.reason, poison.node) for poison in reversed(found) if poison.reason and poison.node]
    advice = _advice(interface, {node for _, node in refused})
    return refusal(heading, [(reason, node.name) for reason, node in refused], advice)


class _Operator(Record):
    inputs: list[Tensor]
    outputs: list[Tensor]


def _advice(interface: Interface, refused: set[SourceNode]) -> str:
    function = interface.function
    plan = function.plan(frozenset(range(len(function.results))))
    operators = {
        node: _Operator(
            [origin(node.inputs[at]) for at in sorted(node.needed_inputs(used))], [(node, at) for at in used]
        )
        for node, used in plan.nodes
        if node.inputs and node.op not in (FORWARD, "Identity")
    }
    names = {origin(tensor): name for name, tensor in zip(interface.outputs, function.results, strict=True)}
    positions = [position for position, node in enumerate(operators) if node in refused]
    return advise_cut([*operators.values()], positions, [*names], lambda tensor: names.get(tensor, tensor_name(tensor)))
