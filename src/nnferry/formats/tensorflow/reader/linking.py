"""Link a GraphDef's nodes: references are resolved, calls inlined, and control flow given its functions."""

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
from nnferry.formats.tensorflow.reader.table import TABLE
from nnferry.wire.proto_schema import Message

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
CONDITIONALS = ("If", "StatelessIf")
CASES = ("Case", "StatelessCase")

_MAX_CALL_DEPTH = 64
_MAX_INLINED_NODES = 500_000
_RESULT_NAMES = {"Switch": ("output_false", "output_true"), "Merge": ("output", "value_index")}


class Program:
    """A GraphDef. `nodes` holds its own by name, and after `expand` those of inlined calls too, as call/node."""

    def __init__(self, graph_def: Message, definitions: Iterable[Message] = ()) -> None:
        """`definitions` are the operators' own, which only a SavedModel carries."""
        self._defined_results = {
            op.name: [arg.name for arg in op.output_arg]
            for op in definitions
            if not any(arg.number_attr or arg.type_list_attr for arg in op.output_arg[:-1])
        }
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._inlined = 0
        self.nodes = _nodes_of(graph_def.node, "", {})
        self.top_level = list(self.nodes.values())
        for message, node in zip(graph_def.node, self.top_level, strict=True):
            for reference in message.input:
                source = self.tensor(reference.removeprefix("^"))
                if source is None:
                    raise InvalidModelError(f"{node} reads {reference}, which the graph lacks: is the file truncated?")
                if reference.startswith("^"):
                    node.after.append(source[0])
                else:
                    node.inputs.append(source)

    def tensor(self, name: str) -> Tensor | None:
        owner, colon, position = name.rpartition(":")
        if not colon or not _is_position(position):
            owner, position = name, "0"
        return (self.nodes[owner], int(position)) if owner in self.nodes else None

    def expand(self, roots: Iterable[SourceNode]) -> None:
        """Read the functions that these nodes depend on."""
        for node in reachable(roots):
            self._expand(node, (), self.nodes)

    def _expand(self, node: SourceNode, callers: tuple[str, ...], named: dict[str, SourceNode]) -> None:
        if node.op == "IdentityN":
            node.become_forward(node.inputs, node.after)
        elif node.op in CALLS:
            callee = attribute(node, "f", "Function")
            self._inline(node, callee.name, callee.attr, callers, named)
        elif node.op in self._functions:
            self._inline(node, node.op, node.attrs, callers, named)
        elif node.op in LOOPS:
            condition, body = (attribute(node, name, "Function") for name in ("cond", "body"))
            node.functions = [self._function(node, callee, len(node.inputs), callers) for callee in (condition, body)]
            if [len(function.results) for function in node.functions] != [1, len(node.inputs)]:
                raise InvalidModelError(f"{node}: its condition or its body gives the wrong number of results")
            node.op = LOOP
        elif node.op in CONDITIONALS + CASES:
            if node.op in CASES:
                branches = attribute(node, "branches", "Functions")
            else:
                branches = [attribute(node, name, "Function") for name in ("else_branch", "then_branch")]
            if not branches or not node.inputs:
                raise InvalidModelError(f"{node}: it has no branches, or nothing to choose by")
            if node.op in CONDITIONALS:
                node.inputs[0] = SourceNode(f"{node.name}/chosen", "ToBool", inputs=node.inputs[:1]), 0
            node.functions = [self._function(node, callee, len(node.inputs) - 1, callers) for callee in branches]
            node.op = BRANCH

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
        """A copy of a function's nodes: its results, and the nodes that must run besides."""
        definition = self._linked_definition(call, name, callers)
        signature = definition.signature
        if len(given) != len(signature.input_arg):
            raise InvalidModelError(f"{call} gives {len(given)} arguments to {name}, not {len(signature.input_arg)}")
        nodes = _nodes_of(definition.node_def, f"{call.name}/", attrs)
        arguments = {arg.name: tensor for arg, tensor in zip(signature.input_arg, given, strict=True)}

        def resolve(reference: str) -> Tensor:
            """An argument's name, or node:result:position."""
            owner, *rest = reference.split(":")
            if owner in arguments and len(rest) < 2:
                return arguments[owner]
            if owner not in nodes or (len(rest) == 2 and not _is_position(rest[1])) or len(rest) > 2:
                raise InvalidModelError(f"the function {name} reads {reference or 'a result'}, which it lacks")
            first = self._first_position(nodes[owner], rest[0]) if rest else 0
            return nodes[owner], first + (int(rest[1]) if len(rest) == 2 else 0)

        for message, node in zip(definition.node_def, nodes.values(), strict=True):
            node.inputs = [resolve(reference) for reference in message.input if not reference.startswith("^")]
            node.after = [resolve(reference[1:])[0] for reference in message.input if reference.startswith("^")]
        results = [resolve(definition.ret.get(arg.name, "")) for arg in signature.output_arg]
        effects = [resolve(definition.control_ret[key])[0] for key in sorted(definition.control_ret)]
        for node in nodes.values():
            named.setdefault(node.name, node)
            self._expand(node, (*callers, name), named)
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

    def _first_position(self, node: SourceNode, result: str) -> int:
        """Inside a function, a result goes by its name. An operator without listed names has one, perhaps a list."""
        names: Sequence[str] = _RESULT_NAMES.get(node.op, ())
        if node.op in self._functions:
            names = [arg.name for arg in self._functions[node.op].signature.output_arg]
        elif node.op in TABLE:
            names = TABLE[node.op].results
        elif not names:
            names = self._defined_results.get(node.op, ())
            node.has_unplaced_results = not names
        position = 0
        for name, _, count in (each.partition("*") for each in names):
            if name == result:
                return position
            position += max(attribute(node, count, "int"), 0) if count else 1
        if names:
            raise InvalidModelError(f"{node} has no result named {result}")
        return 0


def _is_position(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 8


def _nodes_of(messages: Iterable[Message], prefix: str, given: Mapping[str, Message]) -> dict[str, SourceNode]:
    """`given` holds the values of a generic function's own attributes."""
    nodes: dict[str, SourceNode] = {}
    for message in messages:
        if not message.name or not message.op or message.op.startswith("<"):
            raise InvalidModelError(f"a node lacks its name or its operator, after {next(reversed(nodes), 'none')}")
        if message.name in nodes:
            raise InvalidModelError(f"two nodes are named {message.name}")
        attrs = message.attr
        if given:
            attrs = {key: given.get(value.placeholder, value) for key, value in attrs.items()}
        nodes[message.name] = SourceNode(prefix + message.name, message.op, attrs)
    return nodes
