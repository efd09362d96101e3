"""Find the nodes that a target runs on integers. This is the last pass before writing.

A float value whose type has `quant` is *quantised*: the runtime keeps it as 8-bit integers. A node gets a twin on
quantised values when its operands come from `fake_quantize` and its result goes only to one; the float node then loses
its users. `requantize` nodes lead into a region, out of it, and from one scale to another.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.int8.fake_quantize import LAYERS, data_operands, is_move
from nnferry.backend.target import Predicate
from nnferry.ir import FLOAT32, Builder, Graph, Node, Quantization, TensorType, Value
from nnferry.ops.quantization import is_stored, stored_form
from nnferry.passes.rewrite import remove_dead_nodes


def is_quantized(value: Value | None) -> bool:
    return value is not None and value.dtype == FLOAT32 and value.type.quant is not None


def qparams_of(value: Value) -> Quantization:
    assert value.type.quant is not None, f"{value} is not quantised"
    return value.type.quant


def form_regions(graph: Graph, runtime: str, moves: Predicate, computes: Predicate) -> None:
    """`moves` is asked about float nodes that only move elements, and `computes` about the twins of all others."""
    if not any(node.op == "fake_quantize" for node in graph):
        return
    regions = _Regions(graph, lambda node: node.output.dtype == FLOAT32 and is_move(node) and moves(node), computes)
    for node in list(graph):
        regions.visit(node)
    remove_dead_nodes(graph)
    if left := list(dict.fromkeys(node.source for node in regions.refused if node.graph is not None)):
        names = ", ".join(left[:3])
        if len(left) > 3:
            names += f" and {len(left) - 3} more"
        graph.note(f"{runtime} computes {names} in float, having no integer kernel of that form")


class _Regions:
    def __init__(self, graph: Graph, moves: Predicate, computes: Predicate) -> None:
        self._graph = graph
        self._moves = moves
        self._computes = computes
        self._twins: dict[Value, Value] = {}
        self._computed: set[Value] = set()  # the twins that come from an integer kernel, not just from floats
        self._requantized: dict[tuple[Value, Quantization], Value] = {}
        self._wanted: dict[Value, Quantization] = {}
        self.refused: list[Node] = []
        for node in reversed(graph):
            for value in node.outputs:
                all_qparams = {self._wanted_by(user) for user in value.users if user.op != "shape"}
                if len(all_qparams) == 1 and (qparams := all_qparams.pop()) is not None:
                    self._wanted[value] = qparams

    def _wanted_by(self, user: Node) -> Quantization | None:
        """The one set of qparams with which everything that this user makes of its data is quantised."""
        if user.op == "fake_quantize":
            qparams: Quantization = user.attrs["qparams"]
            return qparams
        all_qparams = {self._wanted.get(value) for value in user.outputs}
        return all_qparams.pop() if len(all_qparams) == 1 and self._moves(user) else None

    def visit(self, node: Node) -> None:
        if node.op == "fake_quantize":
            self._fake_quantize(node)
        elif node.op == "shape":
            if self._twins.get(node.input(0)) in self._computed:
                node.set_input(0, self._twins[node.input(0)])
        elif self._moves(node):
            self._move(node)
        elif not self._compute(node) and node.op in LAYERS and node.input(0) in self._twins:
            _, params = stored_form(node.input(1)) or (None, None)
            if params is not None:
                self.refused.append(node)

    def _with_qparams(self, node: Node, x: Value, qparams: Quantization) -> Value:
        twin = self._twins.get(x)
        if twin is not None and twin.type.quant == qparams:
            return twin
        source = twin if twin is not None and twin in self._computed else x
        if (source, qparams) not in self._requantized:
            b = Builder(self._graph, node, source=node.source)
            self._requantized[source, qparams] = b.requantize(source, qparams=qparams)
            if source is twin:
                self._computed.add(self._requantized[source, qparams])
        return self._requantized[source, qparams]

    def _fake_quantize(self, node: Node) -> None:
        twin = self._with_qparams(node, node.input(0), node.attrs["qparams"])
        real = node.output
        if twin in self._computed:
            real = Builder(self._graph, node, source=node.source).requantize(twin, qparams=None)
            real.name = node.output.name or node.input(0).name
            node.output.replace_uses_with(real)
        self._twins[real] = twin

    def _move(self, node: Node) -> None:
        data = data_operands(node)
        twins = [self._twins[value] for value in data if value in self._twins]
        all_qparams = {twin.type.quant for twin in twins}
        is_uniform = len(twins) == len(data) and len(all_qparams) == 1
        qparams = all_qparams.pop() if is_uniform else self._wanted.get(node.output)
        if twins and qparams is not None:
            quantized = [self._with_qparams(node, x, qparams) for x in data]
            twin = self._twin(node, [*quantized, *node.inputs[len(data) :]], qparams)
            self._insert(node, twin, is_computed=not self._computed.isdisjoint(twins))

    def _compute(self, node: Node) -> bool:
        qparams = self._wanted.get(node.output)
        variables = [value for value in node.operands if value.is_float and not is_stored(value)]
        if qparams is None or len(node.outputs) > 1 or node.subgraphs:
            return False
        if not variables or not all(value in self._twins for value in variables):
            return False
        twin = self._twin(node, [value and self._twins.get(value, value) for value in node.inputs], qparams)
        if not self._computes(twin):
            twin.set_inputs([])
            return False
        self._insert(node, twin, is_computed=True)
        return True

    @staticmethod
    def _twin(node: Node, operands: Sequence[Value | None], qparams: Quantization) -> Node:
        twin = Node(node.op, operands, node.attrs, node.source)
        twin.outputs = [
            Value(TensorType(FLOAT32, old.shape, qparams), old.name and f"{old.name}/q") for old in node.outputs
        ]
        return twin

    def _insert(self, node: Node, twin: Node, is_computed: bool) -> None:
        self._graph.insert(twin, node)
        self._twins.update(zip(node.outputs, twin.outputs, strict=True))
        if is_computed:
            self._computed.update(twin.outputs)
