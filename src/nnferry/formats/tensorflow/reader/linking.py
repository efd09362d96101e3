"""From a GraphDef's nodes to steps: references are resolved, calls inlined, and control flow given its routines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.frames import structure_control_flow
from nnferry.formats.tensorflow.reader.nodes import (
    ARGUMENT,
    BRANCH,
    FORWARD,
    LOOP,
    Function,
    SourceNode,
    Tensor,
    reachable,
)
from nnferry.formats.tensorflow.reader.ops import OPERATORS
from nnferry.wire.proto_schema import Message

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
CONDITIONALS = ("If", "StatelessIf")
CASES = ("Case", "StatelessCase")

_MAX_CALL_DEPTH = 64
_MAX_INLINED_NODES = 500_000
_RESULT_NAMES = {"Switch": ("output_false", "output_true"), "Merge": ("output", "value_index")}


class Program:
    """A GraphDef. `steps` holds its nodes by name, and after `expand` those of inlined calls too, as call/node."""

    def __init__(self, graph_def: Message, definitions: Iterable[Message] = ()) -> None:
        """`definitions` are the operators' own, which only a SavedModel carries."""
        self._defined_results = {
            op.name: [arg.name for arg in op.output_arg]
            for op in definitions
            if not any(arg.number_attr or arg.type_list_attr for arg in op.output_arg[:-1])
        }
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._inlined = 0
        self.steps = _steps_of(graph_def.node, "", {})
        self.top_level = list(self.steps.values())
        for node, step in zip(graph_def.node, self.top_level, strict=True):
            for reference in node.input:
                source = self.tensor(reference.removeprefix("^"))
                if source is None:
                    raise InvalidModelError(f"{step} reads {reference}, which the graph lacks: is the file truncated?")
                if reference.startswith("^"):
                    step.after.append(source[0])
                else:
                    step.inputs.append(source)

    def tensor(self, name: str) -> Tensor | None:
        node, colon, position = name.rpartition(":")
        if not colon or not _is_position(position):
            node, position = name, "0"
        return (self.steps[node], int(position)) if node in self.steps else None

    def expand(self, roots: Iterable[SourceNode]) -> None:
        """Read the functions that these steps depend on."""
        for step in reachable(roots):
            self._expand(step, (), self.steps)

    def _expand(self, step: SourceNode, callers: tuple[str, ...], named: dict[str, SourceNode]) -> None:
        if step.op == "IdentityN":
            step.become_forward(step.inputs, step.after)
        elif step.op in CALLS:
            callee = attribute(step, "f", "Function")
            self._inline(step, callee.name, callee.attr, callers, named)
        elif step.op in self._functions:
            self._inline(step, step.op, step.attrs, callers, named)
        elif step.op in LOOPS:
            condition, body = (attribute(step, name, "Function") for name in ("cond", "body"))
            step.functions = [self._function(step, callee, len(step.inputs), callers) for callee in (condition, body)]
            if [len(function.results) for function in step.functions] != [1, len(step.inputs)]:
                raise InvalidModelError(f"{step}: its condition or its body gives the wrong number of results")
            step.op = LOOP
        elif step.op in CONDITIONALS + CASES:
            if step.op in CASES:
                branches = attribute(step, "branches", "Functions")
            else:
                branches = [attribute(step, name, "Function") for name in ("else_branch", "then_branch")]
            if not branches or not step.inputs:
                raise InvalidModelError(f"{step}: it has no branches, or nothing to choose by")
            if step.op in CONDITIONALS:
                step.inputs[0] = SourceNode(f"{step.name}/chosen", "ToBool", inputs=step.inputs[:1]), 0
            step.functions = [self._function(step, callee, len(step.inputs) - 1, callers) for callee in branches]
            step.op = BRANCH

    def _inline(
        self,
        call: SourceNode,
        name: str,
        attrs: Mapping[str, Message],
        callers: tuple[str, ...],
        named: dict[str, SourceNode],
    ) -> None:
        arguments = SourceNode(f"{call.name}/arguments", FORWARD, inputs=call.inputs, after=call.after)
        given = [(arguments, position) for position in range(len(call.inputs))]
        results, effects = self._instantiate(call, name, attrs, given, callers, named)
        call.become_forward(results, [arguments, *effects])

    def _function(self, owner: SourceNode, callee: Message, count: int, callers: tuple[str, ...]) -> Function:
        arguments = SourceNode(f"{owner.name}/arguments", ARGUMENT)
        given = [(arguments, position) for position in range(count)]
        results, effects = self._instantiate(owner, callee.name, callee.attr, given, callers, {})
        function = Function({tensor: tensor[1] for tensor in given}, results, effects)
        structure_control_flow(function)
        return function

    def _instantiate(
        self,
        call: SourceNode,
        name: str,
        attrs: Mapping[str, Message],
        given: Sequence[Tensor],
        callers: tuple[str, ...],
        named: dict[str, SourceNode],
    ) -> tuple[list[Tensor], list[SourceNode]]:
        """A copy of a function's nodes: its results, and the steps that must run besides."""
        definition = self._linked_definition(call, name, callers)
        signature = definition.signature
        if len(given) != len(signature.input_arg):
            raise InvalidModelError(f"{call} gives {len(given)} arguments to {name}, not {len(signature.input_arg)}")
        steps = _steps_of(definition.node_def, f"{call.name}/", attrs)
        arguments = {arg.name: tensor for arg, tensor in zip(signature.input_arg, given, strict=True)}

        def resolve(reference: str) -> Tensor:
            """An argument's name, or node:result:position."""
            node, *rest = reference.split(":")
            if node in arguments and len(rest) < 2:
                return arguments[node]
            if node not in steps or (len(rest) == 2 and not _is_position(rest[1])) or len(rest) > 2:
                raise InvalidModelError(f"the function {name} reads {reference or 'a result'}, which it lacks")
            first = self._first_position(steps[node], rest[0]) if rest else 0
            return steps[node], first + (int(rest[1]) if len(rest) == 2 else 0)

        for node, step in zip(definition.node_def, steps.values(), strict=True):
            step.inputs = [resolve(reference) for reference in node.input if not reference.startswith("^")]
            step.after = [resolve(reference[1:])[0] for reference in node.input if reference.startswith("^")]
        results = [resolve(definition.ret.get(arg.name, "")) for arg in signature.output_arg]
        effects = [resolve(definition.control_ret[key])[0] for key in sorted(definition.control_ret)]
        for step in steps.values():
            named.setdefault(step.name, step)
            self._expand(step, (*callers, name), named)
        return results, effects

    def _linked_definition(self, call: SourceNode, name: str, callers: tuple[str, ...]) -> Message:
        if name not in self._functions:
            raise InvalidModelError(f"{call} calls the function {name}, which the graph lacks: is the file truncated?")
        if name in callers or len(callers) >= _MAX_CALL_DEPTH:
            raise UnsupportedError(f"the function {name} calls itself, or lies more than {_MAX_CALL_DEPTH} calls deep")
        self._inlined += 1 + len(self._functions[name].node_def)
        if self._inlined > _MAX_INLINED_NODES:
            raise UnsupportedError(f"the graph has over {_MAX_INLINED_NODES} nodes once its calls are inlined")
        return self._functions[name]

    def _first_position(self, step: SourceNode, result: str) -> int:
        """Inside a function, a result goes by its name. An operator without listed names has one, perhaps a list."""
        names: Sequence[str] = _RESULT_NAMES.get(step.op, ())
        if step.op in self._functions:
            names = [arg.name for arg in self._functions[step.op].signature.output_arg]
        elif step.op in OPERATORS:
            names = OPERATORS[step.op].results
        elif not names:
            names = self._defined_results.get(step.op, ())
            step.has_unplaced_results = not names
        if names and result not in names:
            raise InvalidModelError(f"{step} has no result named {result}")
        return names.index(result) if names else 0


def _is_position(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 8


def _steps_of(nodes: Iterable[Message], prefix: str, given: Mapping[str, Message]) -> dict[str, SourceNode]:
    """`given` holds the values of a generic function's own attributes."""
    steps: dict[str, SourceNode] = {}
    for node in nodes:
        if not node.name or not node.op or node.op.startswith("<"):
            raise InvalidModelError(f"a node lacks its name or its operator, after {next(reversed(steps), 'none')}")
        if node.name in steps:
            raise InvalidModelError(f"two nodes are named {node.name}")
        attrs = node.attr
        if given:
            attrs = {key: given.get(value.placeholder, value) for key, value in attrs.items()}
        steps[node.name] = SourceNode(prefix + node.name, node.op, attrs)
    return steps
