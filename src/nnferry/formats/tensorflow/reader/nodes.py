"""A TensorFlow graph with its references resolved, and the order in which its wanted parts run."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from nnferry.errors import InvalidModelError
from nnferry.wire.proto_schema import Message

Tensor: TypeAlias = "tuple[SourceNode, int]"  # a step and the position of one of its results

# Steps that the reader makes. No TensorFlow operator can have these names.
ARGUMENT, FORWARD, LOOP, BRANCH = "<argument>", "<forward>", "<loop>", "<branch>"
POSITION = "<position>"  # its result i is the number i, which tells the input that a Merge took

_ASSIGNS = re.compile(
    r"Assign|(Resource)?((Sparse)?Apply|Scatter(?!Nd$|NdNonAliasing)|StridedSliceAssign|CountUpTo)|Rng(ReadAnd)?Skip"
    r"|Stateful(Uniform|Standard|Truncated|Random)"
)


@dataclass(eq=False, slots=True)
class SourceNode:
    """A node.

    FORWARD passes each input to the result in the same position. LOOP has a condition and a body, which take all its
    inputs. BRANCH has a routine for each value of its first input, which takes the other inputs.
    """

    name: str
    op: str
    attrs: Mapping[str, Message] = field(default_factory=dict)
    inputs: list[Tensor] = field(default_factory=list)
    after: list[SourceNode] = field(default_factory=list)  # control dependencies
    functions: Sequence[Function] = ()
    has_unplaced_results: bool = False  # a function reads its results by names whose order the file does not give

    def __repr__(self) -> str:
        return f"{self.name} ({self.op})"

    @property
    def assigns(self) -> bool:
        return any(function.assigns for function in self.functions) or _ASSIGNS.match(self.op) is not None

    def become_forward(self, inputs: list[Tensor], after: list[SourceNode]) -> None:
        self.op, self.inputs, self.after, self.attrs = FORWARD, inputs, after, {}

    def needed_inputs(self, wanted: frozenset[int]) -> Iterable[int]:
        """The positions of the inputs that these results, and any assignments, depend on."""
        if self.op == FORWARD:
            self.check_results(wanted, len(self.inputs))
            return wanted
        if self.op == BRANCH:
            self.check_results(wanted, min(len(function.results) for function in self.functions))
            return {0} | {1 + position for function in self.functions for position in function.plan(wanted).arguments}
        if self.op != LOOP:
            return range(len(self.inputs))
        self.check_results(wanted, len(self.inputs))
        condition, body = self.functions
        live = wanted | condition.plan(frozenset({0})).arguments
        while not (used := body.plan(live).arguments) <= live:
            live |= used
        return live

    def check_results(self, wanted: Iterable[int], count: int) -> None:
        if (last := max(wanted, default=-1)) >= count:
            raise InvalidModelError(f"{self.name} has {count} result(s), so there is no tensor {self.name}:{last}")


def tensor_name(tensor: Tensor) -> str:
    step, position = tensor
    return f"{step.name}:{position}" if position else step.name


def origin(tensor: Tensor, given: Container[Tensor] = ()) -> Tensor:
    """The tensor that this one is a plain copy of. A given tensor is a copy of nothing."""
    seen = set()
    while tensor not in seen and tensor not in given:
        seen.add(tensor)
        step, position = tensor
        if step.op in (FORWARD, "Identity") and position < len(step.inputs):
            tensor = step.inputs[position]
    return tensor


def predecessors(step: SourceNode) -> Iterator[SourceNode]:
    yield from (source for source, _ in step.inputs)
    yield from step.after


def reachable(
    roots: Iterable[SourceNode], edges: Callable[[SourceNode], Iterable[SourceNode]] = predecessors
) -> list[SourceNode]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for step in found:
        for other in edges(step):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def in_order(roots: Iterable[SourceNode], edges: Callable[[SourceNode], Iterable[SourceNode]]) -> list[SourceNode]:
    """The roots and all that they depend on, each after its own dependencies."""
    done: dict[SourceNode, None] = {}
    path: dict[SourceNode | None, Iterator[SourceNode]] = {None: iter(roots)}
    while path:
        current = next(reversed(path))
        step = next(path[current], None)
        if step is None:
            path.popitem()
            if current is not None:
                done[current] = None
        elif step in path:
            raise InvalidModelError(f"the graph has a cycle through {step}")
        elif step not in done:
            path[step] = iter(edges(step))
    return list(done)


class Plan(NamedTuple):
    steps: list[tuple[SourceNode, frozenset[int]]]  # each with the positions of its results that are used
    arguments: frozenset[int]


@dataclass(eq=False)
class Function:
    """The steps between some tensors and others: a whole model, a loop's body or a branch."""

    parameters: dict[Tensor, int]  # each tensor that is given, with the position of the argument that gives it
    results: list[Tensor]
    effects: Sequence[SourceNode] = ()  # these run even if no result needs them
    includes: Callable[[SourceNode], bool] = lambda step: True  # which control dependencies are its own
    _plans: dict[frozenset[int], Plan] = field(default_factory=dict)

    def edges(self, step: SourceNode) -> Iterator[SourceNode]:
        yield from (tensor[0] for tensor in step.inputs if tensor not in self.parameters)
        yield from filter(self.includes, step.after)

    @property
    def roots(self) -> list[SourceNode]:
        return [*(tensor[0] for tensor in self.results if tensor not in self.parameters), *self.effects]

    @cached_property
    def order(self) -> list[SourceNode]:
        return in_order(self.roots, self.edges)

    @cached_property
    def assigns(self) -> bool:
        return any(step.assigns for step in self.order)

    def plan(self, wanted: frozenset[int]) -> Plan:
        """Control dependencies only order the steps and bring in assignments; all else runs if its data is used."""
        if wanted not in self._plans:
            used: dict[SourceNode, set[int]] = {}
            arguments: set[int] = set()

            def use(tensors: Iterable[Tensor]) -> None:
                for tensor in tensors:
                    if tensor in self.parameters:
                        arguments.add(self.parameters[tensor])
                    else:
                        used.setdefault(tensor[0], set()).add(tensor[1])

            use(self.results[position] for position in wanted)
            steps = []
            for step in reversed(self.order):
                if step in used or (self.assigns and step.assigns):
                    results = frozenset(used.get(step, ()))
                    steps.append((step, results))
                    use(step.inputs[position] for position in step.needed_inputs(results))
            self._plans[wanted] = Plan(steps[::-1], frozenset(arguments))
        return self._plans[wanted]

    def passes_through(self, position: int) -> bool:
        """Is this result always the argument in the same position?"""
        return self.parameters.get(origin(self.results[position], self.parameters)) == position
