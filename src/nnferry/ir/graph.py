"""Graphs of nodes and values, with use-def links and a node list that is safe to edit while iterating."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, TypeAlias, cast

from nnferry.ir import dims
from nnferry.ir.dims import Dim
from nnferry.ir.op_names import AttributeName, OpName
from nnferry.ir.types import Array, DType, Shape, TensorType
from nnferry.ir.weights import Weights
from nnferry.support.record import Record

Attributes: TypeAlias = "dict[AttributeName, Any]"

TRACKED_ELEMENTS = 64
CONTROL_FLOW: Final = ("if", "while")
RETURN = cast(OpName, "return")  # the op of a graph's sink


class Value:
    """A graph's input, a node's result, or a constant. A constant belongs to no graph, so any graph may use it."""

    __slots__ = (
        "_type",
        "derived",
        "dtype",
        "graph",
        "name",
        "producer",
        "rank",
        "shape",
        "tracked",
        "uses",
        "weights",
    )

    def __init__(self, type: TensorType, name: str | None = None, weights: Weights | None = None) -> None:
        self.type = type
        self.name = name
        self.weights = weights
        self.graph: Graph | None = None
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}  # an ordered set of (user, operand position)
        self.tracked: Array | None = None
        self.derived: dict[tuple[object, ...], list[Value]] | None = None  # constants folded from it, to share them

    @property
    def type(self) -> TensorType:
        return self._type

    @type.setter
    def type(self, type: TensorType) -> None:
        """Its parts are copied out, since every rule reads them."""
        self._type = type
        self.dtype: DType = type.dtype
        self.shape: Shape = type.shape
        self.rank: int = len(type.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_constant(self) -> bool:
        return self.weights is not None

    def array(self) -> Array:
        """A constant's data. This realises it: transform large weights with builder ops, which defer."""
        assert self.weights is not None, f"{self} is not constant"
        return self.weights.load()

    def scalar(self) -> Any:
        """The Python number in a constant of one element, else None."""
        return self.weights.load().item() if self.weights is not None and self.weights.size == 1 else None

    def contents(self) -> Array | None:
        """A small tensor's elements as an object array of numbers, symbolic sizes and None for unknown."""
        if self.weights is not None and self.weights.size <= TRACKED_ELEMENTS:
            return self.weights.load().astype(object)
        return self.tracked

    def elements(self) -> list[Any]:
        """The flat contents of a small tensor of static size, such as a shape; None stands for each unknown."""
        if self.weights is not None:
            return list(self.weights.load().ravel().tolist())
        size = self.size
        assert isinstance(size, int), f"{self} has no static size"
        return [None] * size if self.tracked is None else list(self.tracked.flat)

    @property
    def users(self) -> list[Node]:
        """Each node that reads this value, once. A graph's outputs are read by its `sink`."""
        return list(dict.fromkeys(node for node, _ in self.uses))

    def made_by(self, *ops: OpName) -> Node | None:
        return self.producer if self.producer is not None and self.producer.op in ops else None

    def only_made_by(self, *ops: OpName) -> Node | None:
        """The producer, if it is one of these ops and the value has a single user: fusing it duplicates nothing."""
        node = self.made_by(*ops)
        return node if node is not None and (len(self.uses) == 1 or len(self.users) == 1) else None

    def replace_uses_with(self, other: Value) -> None:
        for node, position in list(self.uses):
            node.set_input(position, other)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


class Node:
    """One application of an op. An absent optional operand is None; `attrs` holds every attribute."""

    __slots__ = ("attrs", "graph", "inputs", "next", "op", "outputs", "previous", "source")

    def __init__(self, op: OpName, inputs: Iterable[Value | None], attrs: Attributes, source: str = "") -> None:
        self.op: OpName = op
        self.attrs = attrs
        self.source = source  # the source model's node that this one comes from
        self.inputs: list[Value | None] = []
        self.outputs: list[Value] = []
        self.graph: Graph | None = None
        self.previous = self
        self.next = self
        for value in inputs:
            self.append_input(value)
        for subgraph in self.subgraphs:
            subgraph.owner = self

    def input(self, position: int) -> Value:
        value = self.inputs[position]
        assert value is not None, f"{self} has no operand {position}"
        return value

    def optional_input(self, position: int) -> Value | None:
        return self.inputs[position]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present. Optional ones come last, so the others keep their positions."""
        return [value for value in self.inputs if value is not None]

    def attributes(self) -> dict[str, Any]:
        """A copy of `attrs` that takes any name, such as those of a target's private op."""
        return dict(self.attrs.items())

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def subgraphs(self) -> Sequence[Graph]:
        if self.op not in CONTROL_FLOW:
            return ()
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    def append_input(self, value: Value | None) -> None:
        self.inputs.append(None)
        self.set_input(len(self.inputs) - 1, value)

    def set_input(self, position: int, value: Value | None) -> None:
        if (old := self.inputs[position]) is not None:
            del old.uses[self, position]
        self.inputs[position] = value
        if value is not None:
            value.uses[self, position] = None

    def set_inputs(self, values: Sequence[Value | None]) -> None:
        values = list(values)
        for position in range(len(self.inputs)):
            self.set_input(position, None)
        self.inputs = []
        for value in values:
            self.append_input(value)

    def __repr__(self) -> str:
        return f"<{self.op} {self.source}>"


class State(Record):
    """What the source keeps from one run to the next. The app feeds each run's output to the next run's input."""

    input: str
    output: str
    start: Weights | None  # the input of the first run, if the source stores one


class Graph:
    """Nodes in an order that can run. A subgraph reads outer values only through its inputs."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.output_names: list[str] = []
        self.sink = Node(RETURN, [], {})  # uses the outputs, and closes the ring of nodes
        self.sink.graph = self
        self.owner: Node | None = None
        self.notes: list[str] = []  # what the summary must tell the user
        self.states: list[State] = []

    @property
    def outputs(self) -> list[Value]:
        return cast("list[Value]", self.sink.inputs)  # none is ever absent

    def add_input(self, type: TensorType, name: str | None = None) -> Value:
        type.check_limits()
        value = Value(type, name)
        value.graph = self
        self.inputs.append(value)
        return value

    def add_output(self, value: Value, name: str = "") -> None:
        self.sink.append_input(value)
        self.output_names.append(name)

    def __iter__(self) -> Iterator[Node]:
        return self._follow(self.sink, "next")

    def __reversed__(self) -> Iterator[Node]:
        return self.before(self.sink)

    def before(self, node: Node) -> Iterator[Node]:
        """The nodes that run before this one, nearest first."""
        return self._follow(node, "previous")

    def _follow(self, node: Node, link: str) -> Iterator[Node]:
        while (node := getattr(node, link)) is not self.sink:
            if node.graph is self:  # a removed node keeps its links, so a walk can leave it
                yield node

    def graphs(self) -> Iterator[Graph]:
        """Every graph nested in this one, innermost first, and then this one."""
        for node in self:
            for subgraph in node.subgraphs:
                yield from subgraph.graphs()
        yield self

    def all_nodes(self) -> Iterator[Node]:
        for graph in self.graphs():
            yield from graph

    def insert(self, node: Node, before: Node) -> None:
        node.graph = self
        node.previous = before.previous
        node.next = before
        before.previous.next = node
        before.previous = node
        for value in node.outputs:
            value.graph = self
            value.producer = node

    def remove_if_unused(self, node: Node) -> None:
        """Remove the node if nothing reads its results, and then whatever only it needed."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node.graph is not self or node.outputs[0].uses or any(value.uses for value in node.outputs):
                continue
            pending += [value.producer for value in node.inputs if value is not None and value.producer is not None]
            node.set_inputs([])
            node.previous.next = node.next
            node.next.previous = node.previous
            node.graph = None
            for subgraph in node.subgraphs:
                subgraph.discard()

    def discard(self) -> None:
        """Let go of the constants and outer values that this graph uses."""
        for graph in list(self.graphs()):
            for node in [*graph, graph.sink]:
                node.set_inputs([])

    def note(self, text: str) -> None:
        graph = self
        while graph.owner is not None and graph.owner.graph is not None:
            graph = graph.owner.graph
        if text not in graph.notes:
            graph.notes.append(text)
