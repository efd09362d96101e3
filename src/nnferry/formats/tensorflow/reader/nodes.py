"""A TensorFlow graph with its references resolved, and the order in which its wanted parts run."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from nnferry.errors import InvalidModelError
from nnferry.support.record import Record
from nnferry.wire.proto_schema import Message

Tensor: TypeAlias = "tuple[SourceNode, int]"  # a node and the position of one of its results

# Nodes that the reader makes. No TensorFlow operator can have these names.
ARGUMENT = "<argument>"
FORWARD = "<forward>"
LOOP = "<loop>"
BRANCH = "<branch>"
POSITION = "<position>"  # its result i is the number i, which tells the input that a Merge took

_ASSIGNS = re.compile(
    r"Assign|(Resource)?((Sparse)?Apply|Scatter(?!Nd$|NdNonAliasing)|StridedSliceAssign|CountUpTo)|Rng(ReadAnd)?Skip"
    r"|Stateful(Uniform|Standard|Truncated|Random)|LookupTable(Insert|Remove|Import)"
)


class SourceNode:
    """A node.

    FORWARD passes each input to the result in the same position. LOOP has a condition and a body, which take all its
    inputs. BRANCH has a function for each value of its first input, which takes the other inputs.
    """

    __slots__ = ("after", "attrs", "functions", "has_unplaced_results", "inputs", "name", "op")

    def __init__(
        self,
        name: str,
        op: str,
        attrs: Mapping[str, Message] | None = None,
        inputs: list[Tensor] | None = None,
        after: list[SourceNode] | None = None,
    ) -> None:
        self.name = name
        self.op = op
        self.attrs = {} if attrs is None else attrs
        self.inputs = [] if inputs is None else inputs
        self.after = [] if after is None else after  # control dependencies
        self.functions: Sequence[Function] = ()
        self.has_unplaced_results = False  # a function reads its results by names whose order the file does not give

    def __repr__(self) -> str:
        return f"{self.name} ({self.op})"

    @property
    def assigns(self) -> bool:
        return any(function.assigns for function in self.functions) or _ASSIGNS.match(self.op) is not None

    def become_forward(self, inputs: list[Tensor], after: list[SourceNode]) -> None:
        self.op = FORWARD
        self.inputs = inputs
        self.after = after
        self.attrs = {}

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
    node, position = tensor
    return f"{node.name}:{position}" if position else node.name


def origin(tensor: Tensor, given: Container[Tensor] = ()) -> Tensor:
    """The tensor that this one is a plain copy of. A given tensor is a copy of nothing."""
    seen = set()
    while tensor not in seen and tensor not in given:
        seen.add(tensor)
        node, position = tensor
        if node.op in (FORWARD, "Identity") and position < len(node.inputs):
            tensor = node.inputs[position]
    return tensor


def predecessors(node: SourceNode) -> Iterator[SourceNode]:
    yield from (source for source, _ in node.inputs)
    yield from node.after


def reachable(
    roots: Iterable[SourceNode], edges: Callable[[SourceNode], Iterable[SourceNode]] = predecessors
) -> list[SourceNode]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        for other in edges(node):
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
        node = next(path[current], None)
        if node is None:
            path.popitem()
            if current is not None:
                done[current] = None
        elif node in path:
            raise InvalidModelError(f"the graph has a cycle through {node}")
        elif node not in done:
            path[node] = iter(edges(node))
    return list(done)


class Plan(Record):
    nodes: list[tuple[SourceNode, frozenset[int]]]  # each with the positions of its results that are used
    arguments: frozenset[int]


class Function:
    """The nodes between some tensors and others: a whole model, a loop's body or a branch."""

    def __init__(
        self,
        parameters: dict[Tensor, int],
        results: list[Tensor],
        effects: Sequence[SourceNode] = (),
        includes: Callable[[SourceNode], bool] = lambda node: True,
    ) -> None:
        self.parameters = parameters  # each tensor that is given, with the position of the argument that gives it
        self.results = results
        self.effects = effects  # these run even if no result needs them
        self.includes = includes  # which control dependencies are its own
        self._plans: dict[frozenset[int], Plan] = {}

    def edges(self, node: SourceNode) -> Iterator[SourceNode]:
        yield from (tensor[0] for tensor in node.inputs if tensor not in self.parameters)
        yield from filter(self.includes, node.after)

    @property
    def roots(self) -> list[SourceNode]:
        return [*(tensor[0] for tensor in self.results if tensor not in self.parameters), *self.effects]

    @cached_property
    def order(self) -> list[SourceNode]:
        return in_order(self.roots, self.edges)

    @cached_property
    def assigns(self) -> bool:
        return any(node.assigns for node in self.order)

    def readers(self, tensor: Tensor) -> list[SourceNode]:
        """The nodes that read this tensor or a plain copy of it, other than to copy it."""
        return self._readers.get(tensor, [])

    @cached_property
    def _readers(self) -> dict[Tensor, list[SourceNode]]:
        readers: dict[Tensor, list[SourceNode]] = {}
        for node in self.order:
            for tensor in () if node.op in (FORWARD, "Identity") else node.inputs:
                readers.setdefault(origin(tensor, self.parameters), []).append(node)
        return readers

    def plan(self, wanted: frozenset[int]) -> Plan:
        """Control dependencies only order the nodes and bring in assignments; all else runs if its data is used."""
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
            nodes = []
            for node in reversed(self.order):
                if node in used or (self.assigns and node.assigns):
                    results = frozenset(used.get(node, ()))
                    nodes.append((node, results))
                    use(node.inputs[position] for position in node.needed_inputs(results))
            self._plans[wanted] = Plan(nodes[::-1], frozenset(arguments))
        return self._plans[wanted]

    def passes_through(self, position: int) -> bool:
        """Is this result always the argument in the same position?"""
        return self.parameters.get(origin(self.results[position], self.parameters)) == position
