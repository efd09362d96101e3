"""Take the rounding of activations out of a quantised graph."""

from __future__ import annotations

import functools

import numpy as np

from nnferry.backend.int8.fake_quantize import LAYERS, to_fake_quantize
from nnferry.ir import FLOAT32, INT8, INT32, Builder, Graph, Node, Quantization, Value
from nnferry.ops.quantization import integer_bias, integer_range, is_stored, stored_form
from nnferry.passes.optimize import optimize
from nnferry.passes.rewrite import rewrite
from nnferry.samples.metrics import computing_node


def make_real(graph: Graph, *, saturates: bool) -> None:
    """Some converters drop a ReLU or a ReLU6 where the 8-bit range ends as it would. `saturates` puts those back."""
    to_fake_quantize(graph, INT8)
    for node in graph:
        if node.op in ("conv", "linear"):
            _mark_rounded_bias(Builder(graph, node), node)
    rewrite(graph, functools.partial(_without_rounding, saturates=saturates))
    optimize(graph)


def _mark_rounded_bias(b: Builder, layer: Node) -> None:
    """A bias that was rounded to the steps of its layer's sums may be stored as floats all the same."""
    bias, source = layer.inputs[2], computing_node(layer.input(0), ())
    _, params = stored_form(layer.input(1)) or (None, None)
    if bias is None or not bias.is_constant or source is None or source.op != "fake_quantize":
        return
    if params is None or params.scale.size not in (1, bias.size):
        return
    step = np.broadcast_to(source.attrs["qparams"].scale * params.scale.ravel(), bias.type.static_shape)
    if (steps := integer_bias(bias.array(), step)) is not None:
        layer.set_input(
            2, b.dequantize(steps, params=Quantization(step.astype(FLOAT32), np.zeros(step.shape, INT32), 0))
        )


def _without_rounding(b: Builder, node: Node, *, saturates: bool) -> Value | None:
    if node.op == "dequantize" and (source := node.input(0).made_by("quantize")):
        is_same = source.attrs["params"] == node.attrs["params"] and source.input(0).dtype == node.output.dtype
        return source.input(0) if is_same else None
    if node.op != "fake_quantize":
        return None
    x, qparams = node.input(0), node.attrs["qparams"]
    low, high = ((limit - int(qparams.zero_point)) * float(qparams.scale) for limit in integer_range(INT8))
    if not saturates or low or not x.made_by(*LAYERS, "add"):
        return x
    return b.clip(x, low=0.0, high=6.0) if abs(high - 6) < float(qparams.scale) else b.relu(x)


def spells_out_rounding(graph: Graph) -> bool:
    """Whether it rounds with plain arithmetic, as a dynamically quantised model does. That cannot be taken out."""
    layers = (node for node in graph.all_nodes() if node.op in LAYERS)
    casts = (value.made_by("cast", "sub") for node in layers for value in node.operands[:2] if not is_stored(value))
    multiplies_integers = any(cast and not cast.input(0).is_float for cast in casts)
    return multiplies_integers or any(node.op == "round" for node in graph.all_nodes())
