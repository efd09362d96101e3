"""A decoder's graph for a fixed number of tokens, which are written into a cache of fixed length."""

from __future__ import annotations

from functools import cache
from typing import Any

from nnferry.backend.decoder import translate
from nnferry.backend.target import Kernels, Target
from nnferry.formats.tflite.writer.device import Device
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.target import TARGET
from nnferry.ir import FLOAT32, INT32, Builder, Graph, Node, Quantization, TensorType, Value, op
from nnferry.ops.decoder import as_cache, attend, causal_mask
from nnferry.ops.quantization import stored_form
from nnferry.ops.slicing import slice_axis
from nnferry.passes.rewrite import remove_dead_nodes

_KERNELS: Kernels[Emitter] = Kernels()


@op("litertlm.updated")
def updated(x: Value, part: Value, corner: Value) -> TensorType:
    return x.type


@_KERNELS.emits(updated.name)
def emit_updated(out: Emitter, node: Node) -> None:
    out.op("DYNAMIC_UPDATE_SLICE", node.inputs, node.outputs)


@op("litertlm.looked_up")
def looked_up(ids: Value, integers: Value, *, params: Quantization) -> TensorType:
    """Rows of a compressed table. It is stored as a layer's weights are, so a head can share it."""
    return TensorType(FLOAT32, (ids.shape[0], integers.shape[1]))


@_KERNELS.emits(looked_up.name)
def emit_looked_up(out: Emitter, node: Node) -> None:
    ids, integers = node.operands
    table = Value(integers.type._replace(quant=node.attrs["params"]), integers.name, integers.weights)
    out.op("EMBEDDING_LOOKUP", [ids, table], node.outputs)


DEVICE = Device("LiteRT-LM", Target("LiteRT-LM", TARGET.rules, Kernels(_KERNELS, TARGET.kernels)))


def with_fixed_sizes(source: Graph, count: int, places: int, has_logits: bool) -> Graph:
    graph = Graph()
    b = Builder(graph)
    tokens = graph.add_input(TensorType(INT32, (1, count)), "tokens")
    positions = graph.add_input(TensorType(INT32, (count,)), "input_pos")
    mask = b.reshape(graph.add_input(TensorType(FLOAT32, (1, 1, count, places)), "mask"), [count, places])
    corner = b.concat(b.value([0, 0], INT32), slice_axis(b, positions, 0, 0, 1), b.value([0], INT32), axis=0)
    attentions = [node for node in source if node.op == "cached_attention"]

    @cache
    def mask_for(window: int | None) -> Value:
        if window is None or window >= places:
            return mask
        return b.minimum(mask, causal_mask(b, positions, b.range(b.value(0, INT32), places, 1), window))

    def attention(node: Node, operands: list[Any]) -> list[Value]:
        query, *new = operands[:3]
        _, heads, _, depth = node.input(3).shape
        caches = []
        for letter, x in zip("kv", new, strict=True):
            name = f"kv_cache_{letter}_{attentions.index(node)}"
            before = graph.add_input(TensorType(FLOAT32, (1, heads, places, depth)), name)
            caches += b.apply(updated.name, before, as_cache(b, x, depth), corner)
            graph.add_output(caches[-1], name)
        return [attend(b, query, caches[0], caches[1], mask_for(node.attrs["window"]), node.attrs["cap"])]

    def lookup(node: Node, operands: list[Any]) -> list[Value] | None:
        if node.output.rank != 3:
            return None
        integers, params = stored_form(node.input(0)) or (None, None)
        if params is None:
            return [b.gather(operands[0], tokens, axis=0)]
        return [b.unsqueeze(b.apply(looked_up.name, b.flatten(tokens), integers, params=params)[0], axes=[0])]

    def angles(node: Node, operands: list[Any]) -> list[Value]:
        return b.apply(node.op, positions, **node.attributes())

    values: dict[Value, Value] = {}
    translate(b, source, values, {"gather": lookup, "rotary_angles": angles, "cached_attention": attention})
    if has_logits:
        graph.add_output(values[source.outputs[0]], "logits")
    remove_dead_nodes(graph)
    return graph
