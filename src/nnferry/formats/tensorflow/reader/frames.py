"""Turn TensorFlow 1's dataflow control (Switch and Merge, Enter and Exit) into branches and loops.

Each node lies in a context: the nest of loops and branches around it. Enter and a conditional's Switch open one, and
Exit and a conditional's Merge close it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.nodes import (
    BRANCH,
    FORWARD,
    LOOP,
    POSITION,
    Function,
    SourceNode,
    Tensor,
    in_order,
    origin,
    reachable,
)

Region: TypeAlias = "str | tuple[Tensor, int]"  # a loop's frame name, or a predicate and the side taken
Context: TypeAlias = "tuple[Region, ...]"

_SWITCHES = ("Switch", "_SwitchN")
_INPUT_COUNTS = {"Switch": 2, "_SwitchN": 2, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1}
OPERATOR_NAMES = (*_INPUT_COUNTS, "Merge")
_MAX_NESTING = 64


def structure_control_flow(function: Function) -> None:
    """Rewrite the function's nodes in place. What fits no pattern stays, to be refused only if it is needed."""
    nodes = reachable(function.roots, function.edges)
    control = [node for node in nodes if node.op.removeprefix("Ref") in OPERATOR_NAMES]
    for node in control:
        node.op = node.op.removeprefix("Ref")
        if not node.inputs or len(node.inputs) != _INPUT_COUNTS.get(node.op, len(node.inputs)):
            raise InvalidModelError(f"{node} cannot have {len(node.inputs)} inputs")
    if control:
        _Nest(function, nodes).rewrite()


def _next_iteration(merge: SourceNode) -> SourceNode | None:
    return next((source for source, _ in merge.inputs if source.op == "NextIteration"), None)


def _is_loop_switch(node: SourceNode) -> bool:
    return node.op == "Switch" and origin(node.inputs[1])[0].op == "LoopCond"


class _Nest:
    def __init__(self, function: Function, nodes: list[SourceNode]) -> None:
        self._given = function.parameters
        self._contexts: dict[SourceNode, Context] = {}
        self._loops: dict[Context, list[SourceNode]] = {}
        # Merges with as many merges before them cannot depend on each other, so one branch can give them all.
        self._merges_before: dict[SourceNode, int] = {}
        self._conditionals: dict[tuple[Context, Tensor, int], list[SourceNode]] = {}
        self._placed_assignments: set[SourceNode] = set()
        self._side_counts: dict[Tensor, int] = {}

        def forward_edges(node: SourceNode) -> Iterator[SourceNode]:
            return (other for other in function.edges(node) if (other.op, node.op) != ("NextIteration", "Merge"))

        for node in in_order(nodes, forward_edges):
            self._merges_before[node] = max((self._merges_before[other] for other in forward_edges(node)), default=0)
            self._contexts[node] = self._place(node)

    def _context_of(self, tensor: Tensor) -> Context:
        node, position = tensor
        context = () if tensor in self._given else self._contexts.get(node, ())
        if node.op in _SWITCHES and tensor not in self._given and not _is_loop_switch(node):
            return (*context, (origin(node.inputs[1], self._given), position))
        return context

    def _place(self, node: SourceNode) -> Context:
        around = [*map(self._context_of, node.inputs), *(self._contexts.get(other, ()) for other in node.after)]
        context = max(around, key=len, default=())
        if len(context) > _MAX_NESTING:
            raise UnsupportedError(f"control flow is nested more than {_MAX_NESTING} deep").at(repr(node))
        if node.op in _SWITCHES:
            self._side_counts[origin(node.inputs[1], self._given)] = attribute(node, "num_outs", "int", 2)
        if node.op == "Enter":
            return (*context, attribute(node, "frame_name", "str"))
        if node.op in ("Exit", "LoopCond") or _is_loop_switch(node) or (node.op == "Merge" and _next_iteration(node)):
            if not context or not isinstance(context[-1], str):
                raise InvalidModelError(f"{node} belongs to no loop; if --input cuts into a loop, cut before it")
            self._loops.setdefault(context, []).append(node)
            return context[:-1] if node.op == "Exit" else context
        if node.op == "Merge" and len(node.inputs) > 1 and context and not isinstance(last := context[-1], str):
            outer = context[:-1]
            predicate = last[0]
            count = len(node.inputs)
            sides = {(*outer, (predicate, side)) for side in range(count)}
            if count == self._side_counts.get(predicate) and set(around[:count]) == sides:
                self._merges_before[node] += 1
                self._conditionals.setdefault((outer, predicate, self._merges_before[node]), []).append(node)
                return outer
        return context

    def rewrite(self) -> None:
        """Innermost first, so that each region finds those inside it as single nodes."""
        depths = {len(context) - 1 for context in self._loops} | {len(key[0]) for key in self._conditionals}
        for depth in sorted(depths, reverse=True):
            for (outer, predicate, _), merges in self._conditionals.items():
                if len(outer) == depth:
                    self._make_branch(outer, predicate, merges)
            for context, members in self._loops.items():
                if len(context) - 1 == depth:
                    self._make_loop(context, members)
        for node in (node for members in self._loops.values() for node in members if node.op == "Merge"):
            node.inputs = []  # asking for a tensor inside a loop must lead to a refusal, not round the loop

    def _enclose(
        self, context: Context, results: list[Tensor], bound: Sequence[SourceNode], owner: SourceNode, first: int
    ) -> Function:
        """The function that gives these results within a context. What it reads from outside joins the owner's inputs.

        `bound` are the loop's variables, and `first` is the position of the owner's input that is argument 0.
        """
        stops = set(bound)

        def includes(node: SourceNode) -> bool:
            inside = self._contexts.get(node, ())[: len(context)] == context
            return inside and node not in stops and not (node.op == "Enter" and self._contexts[node] == context)

        def is_given(tensor: Tensor) -> bool:
            return tensor in self._given or not includes(tensor[0])

        def edges(node: SourceNode) -> list[SourceNode]:
            return [*(tensor[0] for tensor in node.inputs if not is_given(tensor)), *filter(includes, node.after)]

        members = reachable((tensor[0] for tensor in results if not is_given(tensor)), edges)
        parameters = {(merge, 0): position for position, merge in enumerate(bound)}
        for tensor in (*results, *(tensor for node in members for tensor in node.inputs)):
            if is_given(tensor) and tensor not in parameters:
                parameters[tensor] = len(owner.inputs) - first
                owner.inputs.append(self._outside(tensor, context, owner))
        for node in members:
            for other in node.after:
                if not includes(other) and other not in stops:
                    owner.after += [other.inputs[0][0]] if other.op in (*_SWITCHES, "Enter") else [other]
            if node.assigns:
                if node in self._placed_assignments:
                    raise UnsupportedError(f"{node} assigns a variable on behalf of several conditionals")
                self._placed_assignments.add(node)
        return Function(parameters, results, includes=includes)

    def _outside(self, tensor: Tensor, context: Context, owner: SourceNode) -> Tensor:
        """The same data, before it entered the context."""
        node = tensor[0]
        if node.op not in (*_SWITCHES, "Enter") or self._context_of(tensor) != context:
            return tensor
        owner.after += node.after
        return node.inputs[0]

    def _make_branch(self, outer: Context, predicate: Tensor, merges: list[SourceNode]) -> None:
        branch = SourceNode(merges[0].name, BRANCH, inputs=[predicate])
        self._contexts[branch] = outer
        functions = []
        for side in range(len(merges[0].inputs)):
            context = (*outer, (predicate, side))
            results = []
            for merge in merges:
                taken = [self._context_of(tensor) for tensor in merge.inputs].index(context)
                results += [merge.inputs[taken], (SourceNode(f"{merge.name}:1", POSITION), taken)]
                self._contexts[results[-1][0]] = context
            functions.append(self._enclose(context, results, (), branch, 1))
        branch.functions = functions
        for position, merge in enumerate(merges):
            merge.become_forward([(branch, 2 * position), (branch, 2 * position + 1)], merge.after)

    def _make_loop(self, context: Context, members: list[SourceNode]) -> None:
        exits, conditions, merges = (
            [node for node in members if node.op == op] for op in ("Exit", "LoopCond", "Merge")
        )
        if not exits:
            return  # a wanted tensor lies inside the loop
        if len(conditions) != 1:
            raise InvalidModelError(f"the loop {context[-1]} has {len(conditions)} conditions")
        loop = SourceNode(str(context[-1]).removesuffix("/while_context"), LOOP)
        self._contexts[loop] = context[:-1]
        updates = []
        for merge in merges:
            starts = [tensor for tensor in merge.inputs if tensor[0].op == "Enter"]
            if len(starts) != 1 or len(merge.inputs) != 2 or (update := _next_iteration(merge)) is None:
                raise InvalidModelError(f"{merge} must join one Enter and one NextIteration")
            loop.inputs.append(self._outside(starts[0], context, loop))
            updates.append(update)
        for node in exits:
            switch = node.inputs[0][0]
            if not _is_loop_switch(switch) or (variable := origin(switch.inputs[0])[0]) not in merges:
                raise InvalidModelError(f"{node} does not read a variable of its loop")
            node.become_forward([(loop, merges.index(variable))], [])
        for node in (node for node in members if node.op == "Switch"):
            node.become_forward([node.inputs[0]] * 2, node.after)
        for node in (*updates, *conditions):
            node.op = FORWARD
        condition = self._enclose(context, [(conditions[0], 0)], merges, loop, 0)
        body = self._enclose(context, [(node, 0) for node in updates], merges, loop, 0)
        for position in range(len(merges), len(loop.inputs)):  # what is captured goes round unchanged
            body.results.append((loop, position))
            body.parameters[loop, position] = position
        loop.functions = [condition, body]
