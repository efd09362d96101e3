"""Tensors that are known to be empty never reach a kernel: many refuse them, and some leave their result unwritten."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.writer.operands import REDUCERS
from nnferry.ir import Builder, Graph, Node, Value, constant, dims
from nnferry.ir.builder import evaluate_op
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


def _is_empty(value: Value | None) -> bool:
    return value is not None and 0 in value.shape


@RULES.on()
def empty_results(b: Builder, node: Node) -> list[Value] | None:
    if node.op != "identity" and all(_is_empty(value) and value.type.is_static for value in node.outputs):
        return [constant(np.zeros(value.type.static_shape, value.dtype)) for value in node.outputs]
    if len(node.outputs) == 1 and _is_empty(node.output) and node.op not in ("identity", "broadcast_to", "if", "while"):
        readable = {size for value in node.inputs if value is not None for size in value.shape}
        is_known = all(isinstance(size, int) or size in readable for size in node.output.shape)
        return [b.broadcast_to(b.value(0, node.output.dtype), list(node.output.shape))] if is_known else None
    return None


@RULES.on("concat")
def without_empty_parts(b: Builder, node: Node) -> list[Value] | None:
    parts = [part for part in node.inputs if part.shape[node.attrs["axis"]] != 0]
    return reapply(b, node, *parts) if 0 < len(parts) < len(node.inputs) else None


@RULES.on(*REDUCERS)
def neutral_element(b: Builder, node: Node) -> Value | None:
    (x,) = node.inputs
    if not any(x.shape[axis] == 0 for axis in node.attrs["axes"]):
        return None
    if node.op == "reduce_mean":
        return b.broadcast_to(b.value(np.nan if x.is_float else 0, x.dtype), list(node.output.shape))
    (neutral,) = evaluate_op(node.op, [np.zeros(0, x.dtype)], {"axes": (0,)})
    return b.broadcast_to(neutral.astype(x.dtype).reshape(()), list(node.output.shape))


@RULES.on("matmul", "linear")
def empty_sums(b: Builder, node: Node) -> Value | None:
    if not any(map(_is_empty, node.inputs[:2])) or _is_empty(node.output):
        return None
    bias = node.inputs[2] if node.op == "linear" else None
    return b.broadcast_to(bias or b.value(0, node.output.dtype), list(node.output.shape))


@RULES.on("scatter_nd", "scatter_elements")
def no_updates(b: Builder, node: Node) -> Value | None:
    return node.input(0) if _is_empty(node.inputs[2]) else None


@RULES.on("pad")
def only_padding(b: Builder, node: Node) -> Value | None:
    x, pads, fill = node.inputs
    if not _is_empty(x) or None in pads.elements():
        return None
    return b.broadcast_to(fill or b.value(0, x.dtype), list(node.output.shape))


def copy_outputs_that_may_be_empty(graph: Graph) -> None:
    """LiteRT's Python binding cannot read an empty result that was sized while running, but it can read a copy."""
    given = {symbol for value in graph.inputs for size in value.shape for symbol in dims.symbols_in(size)}
    for position, value in enumerate(graph.outputs):
        if value.producer is not None and value.producer.op != "identity":
            depends_on_data = any(dims.symbols_in(size) - given for size in value.shape)
            is_chosen = bool(value.producer.subgraphs) and not value.type.is_static
            if depends_on_data or is_chosen or _is_empty(value):
                graph.sink.set_input(position, Builder(graph, source=value.producer.source).identity(value))
