"""Layers with compressed weights: those that compute on 8-bit integers, and those that only store them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.param import INT8_KEY
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.batch import RECURRENT
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.formulas import Formula, Term, elementwise
from nnferry.formats.ncnn.writer.net import Blob
from nnferry.formats.ncnn.writer.quant_support import has_integer_kernel
from nnferry.ir import FLOAT32, INT8, Array, Builder, Graph, Node, Value
from nnferry.ops import RESHAPES
from nnferry.ops.quantization import integer_range, is_stored, stored_form
from nnferry.passes import quantized_weights
from nnferry.passes.quantized_weights import expanded
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules(quantized_weights.LOWERING)

_EXPANDED = "ncnn cannot store weights with such scales, so they are expanded to float32"
_MOST_NAMED = 3


class IntegerLayer(NamedTuple):
    """It rounds its own input, so it reads that from before the `fake_quantize`."""

    x: Value
    input_scale: Array
    data: Value
    scales: Array  # one for each output channel

    @staticmethod
    def of(node: Node) -> IntegerLayer | None:
        rounding = _rounding_before(node)
        data, params = stored_form(node.input(1)) or (None, None)
        if rounding is None or data is None or params is None or node.op == "conv_transpose":
            return None
        qparams = rounding.attrs["qparams"]
        is_symmetric = data.dtype == INT8 and not params.zero_point.any() and qparams.zero_point == 0
        if not (is_symmetric and params.axis in (None, 0) and has_integer_kernel(node)):
            return None
        scales = np.broadcast_to(params.scale, data.type.static_shape[0])
        return IntegerLayer(rounding.input(0), qparams.scale, data, scales)

    def complete(self, top: Blob, bias: list[weights.Stored]) -> None:
        """ncnn's scales are factors, where ours are steps."""
        layer = top.producer
        layer.settings[INT8_KEY] = 1
        layer.input_scale = weights.bare(np.asarray(1 / self.input_scale, FLOAT32).reshape(1))
        layer.weights = [weights.integers(self.data), *bias, weights.bare(1 / self.scales), layer.input_scale]


def _rounding_before(node: Node) -> Node | None:
    x = node.input(0)
    while move := x.made_by(*RESHAPES):
        x = move.input(0)
    return x.made_by("fake_quantize")


def note_simulated_layers(graph: Graph) -> None:
    layers = (node for node in graph if node.op in ("conv", "conv_transpose", "linear") and _rounding_before(node))
    names = list(dict.fromkeys(node.source for node in layers if not IntegerLayer.of(node)))
    if names:
        listed = ", ".join(names[:_MOST_NAMED]) + (
            f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        )
        graph.note(f"ncnn computes {listed} in float, having no integer kernel for zero points, groups or that op")


@KERNELS.emits("dequantize", when=lambda node: is_stored(node.output))
def dequantize(out: Emitter, node: Node) -> None:
    """Each user stores it."""


@KERNELS.emits("fake_quantize")
def fake_quantize(out: Emitter, node: Node) -> None:
    qparams = node.attrs["qparams"]
    low, high = (float(limit - int(qparams.zero_point)) for limit in integer_range(qparams.zero_point.dtype))

    def rounded(f: Formula, x: Term) -> Term:
        return f.mul(f.clip(f.unary("round", f.div(x, float(qparams.scale))), low, high), float(qparams.scale))

    elementwise(out, node, rounded)


@RULES.on("dequantize")
def expand_unstorable_constant(b: Builder, node: Node) -> Value | None:
    params = node.attrs["params"]
    if not is_stored(node.output) or weights.fits_table(node.output, params and params.axis):
        return None
    b.note(_EXPANDED)
    return expanded(node.output)


@RULES.on("conv", "conv_transpose", "linear", *RECURRENT)
def expand_unstorable_weights(b: Builder, node: Node) -> list[Value] | None:
    """A scale for each channel is applied to the layer's result, so it must follow the output channels."""
    axis = None if node.op in RECURRENT else 0
    if node.op == "conv_transpose" and node.input(1).shape[:2] != (node.attrs["groups"], 1):
        axis = 1
    operands = list(node.inputs)
    for position in (1, 2) if node.op in RECURRENT else (1,):
        if not weights.fits_table(node.input(position), axis):
            b.note(_EXPANDED)
            operands[position] = expanded(node.input(position))
    return None if operands == node.inputs else reapply(b, node, *operands)
