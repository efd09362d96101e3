"""The steps before and after MNN's own lowering that keep a model quantised."""

from __future__ import annotations

import numpy as np

from nnferry.backend.int8 import fake_quantize, weights
from nnferry.backend.int8.regions import form_regions, is_quantized, qparams_of
from nnferry.backend.target import Predicate
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.ops.pooling import POOLS
from nnferry.formats.mnn.writer.ops.quantization import is_blob
from nnferry.formats.mnn.writer.releases import may_run_on_integers
from nnferry.formats.mnn.writer.serialize import Table
from nnferry.formats.mnn.writer.weights import fits_table
from nnferry.ir import INT8, Builder, Graph, Node, Value
from nnferry.ir.op import ACTIVATION
from nnferry.ops import RESHAPES
from nnferry.ops.convolution_steps import Conv, without_groups, without_pads
from nnferry.ops.quantization import is_centered, stored_form
from nnferry.ops.slicing import slice_axis
from nnferry.ops.windows import is_padded
from nnferry.options import Release
from nnferry.passes import quantized_weights
from nnferry.passes.quantized_weights import expanded
from nnferry.passes.rewrite import Rules, reapply, replace

RULES = Rules(quantized_weights.LOWERING, weights.RULES)

_MOVES = (*RESHAPES, "transpose", "concat", "split", "slice", "max_pool", "pad")
_FINEST_DEPTHWISE_SCALE = 1e-6


@RULES.on("dequantize")
def expand_unstorable_weights(b: Builder, node: Node) -> Value | None:
    if not node.input(0).is_constant or is_blob(node):
        return None
    b.note(f"MNN cannot store {node.input(0).dtype.name} weights with such scales, so they are expanded to float32")
    return expanded(node.output)


@RULES.on("conv", "conv_transpose")
def fit_compressed_weights(b: Builder, node: Node) -> Value | list[Value] | None:
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    if (stored := stored_form(weight)) is None or x.rank != 4:
        return None
    if not fits_table(node):
        b.note("weights whose scales do not follow the output channels are expanded to float32, as MNN needs")
        return reapply(b, node, x, expanded(weight), bias)
    if stored[1] is None:
        return None
    # Both the integer and the low-memory kernels give garbage for groups.
    if node.attrs["groups"] > 1 and weight.shape[:2] != (node.attrs["groups"], 1):
        return without_groups(b, Conv.of(node))
    return _fit_single_pixel(b, Conv.of(node)) if node.op == "conv" and stored[1].block_size else None


def _fit_single_pixel(b: Builder, conv: Conv) -> Value | None:
    """The low-memory kernel gets blocks wrong on an image of one pixel, unless its window and strides are 1."""
    if conv.x.shape[2:] != (1, 1):
        return None
    if max(conv.kernel) > 1 or is_padded(conv.pads):
        return without_pads(b, conv)
    return conv.apply(b, strides=(1, 1)) if max(conv.strides) > 1 else None


def finish(graph: Graph, oldest: Release | None) -> None:
    def allowed(predicate: Predicate) -> Predicate:
        return lambda node: may_run_on_integers(oldest, node) and predicate(node)

    form_regions(graph, "MNN", allowed(_moves), allowed(_computes))
    for node in graph:
        if node.op == "conv" and is_quantized(node.output):
            _pad_output_channels(graph, node)
        elif node.op == "add" and is_quantized(node.output):
            node.attrs = {}  # the integer kernel gives garbage with a ReLU, and the result's range stands in for it
        elif node.op == "quantize" and (rounding := node.input(0).made_by("fake_quantize")):
            qparams = fake_quantize.per_tensor_qparams(node.attrs["params"], node.output.dtype, INT8)
            if qparams == rounding.attrs["qparams"]:  # `quantize` rounds alike by itself
                node.set_input(0, rounding.input(0))
                graph.remove_if_unused(rounding)


def _pad_output_channels(graph: Graph, node: Node) -> None:
    """With i8mm, the kernel gets a last pixel wrong if the last group of 8 channels holds only 1 to 4."""
    channels = node.input(1).type.static_shape[0]
    if node.attrs["groups"] > 1 or node.input(1).shape[:2] == (1, 1) or not 1 <= channels % 8 <= 4:
        return
    b = Builder(graph, node, source=node.source)
    rows = [*range(channels), *[0] * (-channels % 8)]
    data, params = stored_form(node.input(1)) or (None, None)
    assert data is not None and params is not None
    if params.axis is not None:
        params = params._replace(scale=params.scale[rows], zero_point=params.zero_point[rows])
    weight = b.dequantize(Builder(Graph(), eager=True).gather(data, rows, axis=0), params=params)
    bias = node.optional_input(2)
    (padded,) = reapply(b, node, node.input(0), weight, bias and b.gather(bias, rows, axis=0))
    padded.type = padded.type._replace(quant=node.output.type.quant)
    result = slice_axis(b, padded, 1, 0, channels)
    result.type = node.output.type
    replace(node, result)


def _moves(node: Node) -> bool:
    return node.op in _MOVES and (node.op != "pad" or node.attrs["mode"] == "constant")


def _computes(node: Node) -> bool:
    if node.op == "conv":
        return _convolves(node)
    if node.op == "average_pool":
        return bool(node.input(0).type.quant == node.output.type.quant)
    if node.op in ("add", "sub", "mul"):
        return all(is_quantized(x) and x.shape == node.output.shape for x in node.operands) and _clamps_alike(node)
    return False


def _clamps_alike(node: Node) -> bool:
    """Whether the ends of the result's range do the activation's work. A convolution applies a ReLU itself."""
    qparams = qparams_of(node.output)
    activation = node.attrs.get(ACTIVATION)
    stops_at_zero = activation is None or node.op == "conv" or qparams.zero_point == -128
    stops_at_six = activation != "relu6" or (126.5 - int(qparams.zero_point)) * qparams.scale <= 6
    return bool(stops_at_zero and stops_at_six)


def _convolves(node: Node) -> bool:
    data, params = stored_form(node.input(1)) or (None, None)
    if data is None or params is None or params.block_size or (params.bits or 8) != 8 or not _clamps_alike(node):
        return False
    if node.attrs["groups"] == 1 and data.shape[:2] != (1, 1):
        return True
    # The depthwise kernel knows no zero point of weights, and holds its bias and the result's zero in int32.
    source = qparams_of(node.input(0))
    result = qparams_of(node.output)
    bias = node.optional_input(2)
    offsets = np.abs(0 if bias is None else bias.array()) + abs(int(result.zero_point)) * result.scale
    fits = offsets / (source.scale * np.maximum(params.scale, _FINEST_DEPTHWISE_SCALE)) < 2**31 - 2**24
    return bool(fits.all()) and is_centered(data, params)


def describe_tensors(out: Emitter, graph: Graph) -> list[Table] | None:
    """The scales of the quantised values' tensors."""
    scales = _described_scales(graph)
    zeros = {value: float(value.type.quant.zero_point) for value in scales if value.type.quant}
    described = {tensor: value for value, tensor in out.tensors() if value in scales}
    return [
        {"index": tensor, "quantInfo": {"scale": float(scales[value]), "zero": zeros[value], "type": "DT_INT8"}}
        for tensor, value in sorted(described.items())
    ] or None


def _described_scales(graph: Graph) -> dict[Value, np.float32]:
    """On x86, the integer max pool compares bytes with the wrong sign, and the average one rounds down.

    The runtime uses them only between equal scales, so a pool's result differs from its operand in the last bit.
    """
    scales: dict[Value, np.float32] = {}
    for node in graph:
        for value in filter(is_quantized, node.outputs):
            scale = np.float32(qparams_of(value).scale)
            if node.op in POOLS:
                scale = np.nextafter(scale, 2 * scale) if scales[node.input(0)] == scale else scale
            elif node.op in _MOVES:
                scale = scales[node.input(0)]
            scales[value] = scale
    return scales
