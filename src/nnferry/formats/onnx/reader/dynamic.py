"""ONNX spells a dynamically quantised layer out. Here it becomes one layer again, so that a target can use its own."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.reader.operands import scalar
from nnferry.ir import FLOAT32, UINT8, Builder, Graph, Node, TensorType, Value, op
from nnferry.ops import RESHAPES
from nnferry.ops.quantization import stored_form
from nnferry.passes.rewrite import Rules, reapply, rewrite

ROUNDED_SUMS = "integer products are summed in float32, which rounds any sum beyond 2^24"

_RULES = Rules()


@op("onnx.dynamic_quantize")
def quantize(x: Value) -> list[TensorType]:
    """The integers, their scale and their zero point. It lasts only while the model is read."""
    return [TensorType(UINT8, x.shape), TensorType(x.dtype, ()), TensorType(UINT8, ())]


@quantize.expansion
def _spelled_out(b: Builder, x: Value) -> list[Value]:
    low = b.minimum(scalar(b, b.reduce_min(x, axes=range(x.rank))), 0)
    span = b.sub(b.maximum(scalar(b, b.reduce_max(x, axes=range(x.rank))), 0), low)
    scale = b.where(b.greater(span, 0), b.div(span, 255), 1)
    zero = b.round(b.clip(b.div(b.neg(low), scale), low=0.0, high=255.0))
    steps = b.clip(b.add(b.round(b.div(x, scale)), zero), low=0.0, high=255.0)
    return [b.cast(steps, dtype=UINT8), scale, b.cast(zero, dtype=UINT8)]


def finish_dynamic_layers(graph: Graph, approximate: bool) -> None:
    if not any(node.op == quantize.name for node in graph.all_nodes()):
        return
    if approximate and rewrite(graph, _RULES):
        has_sums = any(node.op == "round" and node.input(0).made_by("matmul", "conv") for node in graph.all_nodes())
        graph.notes[:] = [note for note in graph.notes if has_sums or note != ROUNDED_SUMS]
    rewrite(graph, lambda b, node: _spelled_out(b, node.input(0)) if node.op == quantize.name else None)


def _bare(x: Value) -> Value:
    while node := x.made_by("cast", "round", *RESHAPES):
        x = node.input(0)
    return x


def _centered(x: Value) -> Node | None:
    """The quantisation whose integers, less their zero point, these are."""
    if (difference := x.made_by("sub")) is None:
        return None
    steps, zero = (operand.made_by("cast", *RESHAPES) for operand in difference.operands)
    source = steps.input(0).made_by(quantize.name) if steps and steps.op == "cast" else None
    if source is None or steps is None or zero is None or source.input(0).dtype != FLOAT32:
        return None
    return source if (steps.input(0), _bare(zero.output)) == (source.output, source.outputs[2]) else None


def _dynamic_layer(b: Builder, layer: Node, x: Value, factors: Value | None) -> Value | None:
    """`factors` multiply its results, and must be one for each output channel or one for all."""
    data, params = stored_form(layer.input(1)) or (None, None)
    if data is None or params is None or params.block_size or (layer.op == "matmul" and data.rank != 2):
        return None
    axis, scale = int(layer.op == "matmul"), params.scale
    if factors is not None:
        following = 0 if layer.op == "matmul" else layer.output.rank - 2
        fits = factors.size == 1 or factors.shape[-1 - following :] == (data.shape[axis], *[1] * following)
        if not fits or factors.size not in (1, data.shape[axis]) or not (factors.array() > 0).all():
            return None
        scale = scale * (factors.array().reshape(()) if factors.size == 1 else factors.array().ravel())
    if params.axis not in (None, axis):
        return None
    scale, zero = (np.array(array) for array in np.broadcast_arrays(scale.astype(FLOAT32), params.zero_point))
    params = params._replace(scale=scale, zero_point=zero, axis=axis if scale.ndim else None, dynamic=True)
    b.source = layer.source
    return reapply(b, layer, x, b.dequantize(data, params=params), *layer.inputs[2:])[0]


@_RULES.on("mul")
def from_scaled_sums(b: Builder, node: Node) -> Value | None:
    """MatMulInteger or ConvInteger, a cast, and the product of the two scales."""
    for sums, scales in (node.operands, node.operands[::-1]):
        layer = _bare(sums).made_by("matmul", "conv")
        source = layer and _centered(layer.input(0))
        if layer is None or source is None or layer.output.type != node.output.type or sums.shape != node.output.shape:
            continue
        product = scales.made_by("mul")
        for own, factors in (product.operands, product.operands[::-1]) if product else ():
            if own is source.outputs[1] and factors.is_constant:
                return _dynamic_layer(b, layer, source.input(0), factors)
    return None


@_RULES.on("matmul")
def from_scaled_operand(b: Builder, node: Node) -> Value | None:
    """As ONNX Runtime's own fused operators are read."""
    product = node.input(0).made_by("mul")
    source = product and _centered(product.input(0))
    if product is None or source is None or _bare(product.input(1)) is not source.outputs[1]:
        return None
    return _dynamic_layer(b, node, source.input(0), None)
