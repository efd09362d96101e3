"""Which of a graph's nodes its outputs need, in an order that can run."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from nnferry.errors import InvalidModelError
from nnferry.formats.onnx.reader.values import Tensor
from nnferry.wire.proto_schema import Message


class SourceNode(NamedTuple):
    message: Message
    label: str
    inputs: list[str]
    outputs: list[str]
    subplans: dict[str, Plan]  # by attribute name

    @property
    def dependencies(self) -> list[str]:
        names = [name for name in self.inputs if name]
        for plan in self.subplans.values():
            names += plan.outer_names
        return names


class Plan:
    """A graph or function, walked back from `outputs` and no further than `inputs`."""

    def __init__(
        self,
        messages: Sequence[Message],
        inputs: Sequence[str],
        outputs: Sequence[str],
        initializers: dict[str, Message],
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.initializers = initializers
        self.constants: dict[str, Tensor] = {}  # the initializers read so far
        self.vector_inputs: list[int] = []
        self.needed: dict[str, None] = {}
        self.outer_names: list[str] = []  # needed, but defined nowhere in this graph
        self.nodes = self._order(list(messages), set(inputs))

    @classmethod
    def of_subgraph(cls, graph: Message) -> Plan:
        initializers = initializers_of(graph)
        inputs = [info.name for info in graph.input]
        while inputs and inputs[-1] in initializers:  # old files list their constants after the real inputs
            inputs.pop()
        plan = cls(graph.node, inputs, [info.name for info in graph.output], initializers)
        plan.vector_inputs = [i for i, info in enumerate(graph.input) if len(info.type.tensor_type.shape.dim) == 1]
        return plan

    def _order(self, messages: list[Message], given: Collection[str]) -> list[SourceNode]:
        producers = self._producers(messages)
        nodes: dict[int, SourceNode] = {}
        finished: dict[int, None] = {}
        in_file_order = True
        stack: list[tuple[int, Iterator[str]]] = [(len(messages), iter(self.outputs))]
        while stack:
            user, names = stack[-1]
            for name in names:
                is_new = name not in self.needed
                self.needed[name] = None
                index = None if name in given else producers.get(name)
                if index is None:
                    if is_new and name not in given and name not in self.initializers:
                        self.outer_names.append(name)
                    continue
                in_file_order &= index < user
                if index not in nodes:
                    nodes[index] = _source_node(messages[index], index)
                    stack.append((index, iter(nodes[index].dependencies)))
                    break
                if index not in finished:
                    raise InvalidModelError(f"the graph has a cycle through {name}, made by {nodes[index].label}")
            else:
                finished[stack.pop()[0]] = None
        del finished[len(messages)]
        return [nodes[index] for index in (sorted(finished) if in_file_order else finished)]

    def _producers(self, messages: list[Message]) -> dict[str, int]:
        producers: dict[str, int] = {}
        for index, message in enumerate(messages):
            for name in filter(None, message.output):
                if name in producers or name in self.initializers:
                    raise InvalidModelError(f"the tensor {name} is defined twice")
                producers[name] = index
        return producers


def _source_node(message: Message, index: int) -> SourceNode:
    outputs = list(message.output)
    name = message.name or next(filter(None, outputs), f"#{index}")
    subplans = {item.name: Plan.of_subgraph(item.g) for item in message.attribute if item.HasField("g")}
    return SourceNode(message, f"{name} ({message.op_type})", list(message.input), outputs, subplans)


def initializers_of(graph: Message) -> dict[str, Message]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}
