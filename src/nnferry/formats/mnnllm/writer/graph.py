"""A decoder's graph with the engine's inputs and operators."""

from __future__ import annotations

from typing import Any

from nnferry.backend.decoder import Translation, translate
from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.writer.ops.convolution import pointwise
from nnferry.formats.mnnllm.writer import operators
from nnferry.ir import FLOAT32, INT32, Builder, Graph, Node, OpName, TensorType, Value, dims
from nnferry.ops.decoder import in_heads
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import stored_form
from nnferry.passes.rewrite import remove_dead_nodes


def bind_to_engine(graph: Graph) -> None:
    if any(node.op == "cached_attention" and node.attrs["cap"] for node in graph):
        raise UnsupportedError(
            "MNN's attention cannot cap its scores, as attn_logit_softcapping asks. Write .litertlm, or set that key "
            "to null in a copy of config.json to accept a slightly different model"
        )
    engine = _Engine(graph)
    logits = graph.outputs[0]
    translate(engine.b, graph, engine.values, engine.translations())
    columns = engine.values[logits]
    graph.sink.set_inputs([reshape_to(engine.b, columns, [1, *columns.shape[:2]])])
    graph.output_names = ["logits"]
    remove_dead_nodes(graph)


class _Engine:
    """What was [1, tokens, channels] becomes columns."""

    def __init__(self, graph: Graph) -> None:
        self.b = Builder(graph)
        self.values: dict[Value, Value] = {}
        tokens = graph.inputs[0].shape[1]
        self._head = [node for node in graph if node.op == "linear"][-1]
        self._attentions = [node for node in graph if node.op == "cached_attention"]
        self._has_windows = any(node.attrs["window"] for node in self._attentions)
        masks = (2,) * self._has_windows + (1, 1, tokens, dims.fresh())
        graph.inputs = []
        self._embeddings = graph.add_input(TensorType(FLOAT32, (tokens, 1, self._head.input(1).shape[1])), "input_ids")
        self._mask = graph.add_input(TensorType(FLOAT32, masks), "attention_mask")
        self._positions = graph.add_input(TensorType(INT32, (1, tokens)), "position_ids")
        self._first_wanted = graph.add_input(TensorType(INT32, (1,)), "logits_index")

    def translations(self) -> dict[OpName, Translation]:
        return {
            "gather": self._lookup,
            "rotary_angles": self._angles,
            "linear": self._linear,
            "rms_norm": self._norm,
            "mul": self._product,
            "reshape": self._reshape,
            "rope": lambda node, operands: operands[:1],  # the attention that reads it does both of its own at once
            "cached_attention": self._attention,
        }

    def _lookup(self, node: Node, operands: list[Any]) -> list[Value] | None:
        if node.output.rank != 3:
            return None
        stored, params = stored_form(node.input(0)) or (node.input(0), None)
        return self.b.apply(operators.looked_up.name, self._embeddings, stored, params=params)

    def _angles(self, node: Node, operands: list[Any]) -> list[Value]:
        return self.b.apply(node.op, self.b.squeeze(self._positions, axes=[0]), **node.attributes())

    def _linear(self, node: Node, operands: list[Any]) -> list[Value]:
        x, weight, bias = operands
        if node is self._head:
            (x,) = self.b.apply(operators.wanted_tokens.name, x, self._first_wanted)
        return [pointwise(self.b, x, self.b.unsqueeze(weight, axes=[2, 3]), bias)]

    def _norm(self, node: Node, operands: list[Any]) -> list[Value] | None:
        x, scale = operands
        if node.output.rank != 3:
            return None
        total = x.made_by("add")
        if total is None or any(addend.shape != x.shape for addend in total.operands):
            return self.b.apply(operators.norm.name, x, scale, epsilon=node.attrs["epsilon"])
        first, second = total.operands
        self.values[node.input(0)], normed = self.b.apply(
            operators.norm.name, first, scale, second, epsilon=node.attrs["epsilon"]
        )
        return [normed]

    def _product(self, node: Node, operands: list[Any]) -> list[Value] | None:
        x, y = operands
        if node.output.rank != 3:
            return None
        if gate := x.made_by("silu"):
            return self.b.apply(operators.gated.name, y, gate.input(0))
        return [self.b.mul(x, self.b.reshape(y, [-1, 1, 1]))] if y.is_constant and y.size != 1 else None

    def _reshape(self, node: Node, operands: list[Any]) -> list[Value] | None:
        if node.output.rank != 3 or operands[0] is None:
            return None
        return [reshape_to(self.b, operands[0], [*node.output.shape[1:], 1, 1])]

    def _attention(self, node: Node, operands: list[Any]) -> list[Value]:
        b, (query, key, value) = self.b, operands[:3]
        depth, window = node.input(3).type.shape[3], node.attrs["window"]
        if turn := node.input(0).made_by("rope"):
            query, key = self._turned(query, key, [self.values[wave] for wave in turn.operands[1:]], depth)
        else:
            query, key = (in_heads(b, reshape_to(b, x, [1, *x.shape[:2]]), depth) for x in (query, key))
        mask = b.gather(self._mask, int(window is not None), axis=0) if self._has_windows else self._mask
        return b.apply(
            operators.attention.name, query, key, value, mask, layer=self._attentions.index(node), window=window
        )

    def _turned(self, query: Value, key: Value, waves: list[Value], depth: object) -> list[Value]:
        norms = [norm for x in (query, key) if (norm := _head_norm(x))]
        if len(norms) < 2:
            return self.b.apply(operators.rope.name, query, key, *waves, depth=depth, epsilon=0.0)
        columns = [reshape.input(0) for norm in norms if (reshape := norm.input(0).made_by("reshape"))]
        scales = [norm.input(1) for norm in norms]
        return self.b.apply(
            operators.rope.name, *columns, *waves, *scales, depth=depth, epsilon=norms[0].attrs["epsilon"]
        )


def _head_norm(x: Value) -> Node | None:
    reshape = x.made_by("reshape")
    norm = reshape and reshape.input(0).made_by("rms_norm")
    return norm if norm and norm.input(0).made_by("reshape") else None
