"""The steps before, during and after TFLite's own lowering that keep a model quantised."""

from __future__ import annotations

import numpy as np

from nnferry.backend.int8 import fake_quantize, weights
from nnferry.backend.int8.regions import form_regions, is_quantized, qparams_of
from nnferry.backend.legalize import expand
from nnferry.formats.tflite.writer.ops.quantization import computes, has_native_blocks, is_native_constant, moves
from nnferry.ir import FLOAT32, INT8, UINT8, Builder, DType, Graph, Node, Quantization, Value
from nnferry.ir.graph import RETURN
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST
from nnferry.ops.quantization import is_stored, stored_form
from nnferry.passes import fold_affine, quantized_weights
from nnferry.passes.quantized_weights import expanded, is_incidental
from nnferry.passes.rewrite import Rules, remove_dead_nodes, rewrite
from nnferry.passes.simplify import RULES as SIMPLIFICATIONS
from nnferry.passes.simplify import simplify

RULES = Rules(quantized_weights.LOWERING, weights.RULES)


class OutputScales:
    """Rewrites drop the scales of the integer outputs, so they are saved before and put back after."""

    def __init__(self) -> None:
        self._scales: list[Quantization | None] = []

    def save(self, graph: Graph) -> None:
        self._scales = [value.type.quant for value in graph.outputs]

    def restore(self, graph: Graph) -> None:
        for position, (value, scales) in enumerate(zip(graph.outputs, self._scales, strict=True)):
            if scales is not None and not scales.block_size and value not in graph.inputs:
                graph.sink.set_input(position, _with_scales(graph, value, scales))
        remove_dead_nodes(graph)


def prepare(graph: Graph, may_be_unsigned: bool) -> None:
    if not any(node.op in ("quantize", "dequantize") for node in graph.all_nodes()):
        return
    if fake_quantize.has_quantized_layers(graph) or any(value.type.quant for value in graph.inputs):
        fake_quantize.to_fake_quantize(graph, _activation_type(graph) if may_be_unsigned else INT8)
        _declare_input_scales(graph)
    else:  # QUANTIZE may round a half the other way, and there is no kernel to gain
        rewrite(graph, lambda b, node: expand(b, node) if node.op == "quantize" else None)
    fake_quantize.note_simulated_layers(graph, "LiteRT")
    rewrite(graph, _expand_small_constants)
    simplify(graph, Rules(SIMPLIFICATIONS, fold_affine.RULES))  # a bias can join its layer now that it is plain


def _activation_type(graph: Graph) -> DType:
    """Only the older uint8 kernels take weights with a zero point, and only the int8 ones a scale for each channel."""
    votes = 0
    for node in graph:
        data, params = _stored_weights(node)
        if data is None or params is None:
            continue
        if params.axis is not None:
            votes -= 1
        elif params.zero_point != (128 if data.dtype == UINT8 else 0):
            votes += 1
    return UINT8 if votes > 0 else INT8


def _stored_weights(node: Node) -> tuple[Value | None, Quantization | None]:
    stored = stored_form(node.input(1)) if node.op in fake_quantize.LAYERS else None
    return stored or (None, None)


def _declare_input_scales(graph: Graph) -> None:
    for value in graph.inputs:
        found = {user.attrs["params"] if user.op == "dequantize" else None for user in value.users}
        params = found.pop() if len(found) == 1 else None
        if value.type.quant is None and fake_quantize.per_tensor_qparams(params, value.dtype, INT8):
            value.type = value.type._replace(quant=params)


def _expand_small_constants(b: Builder, node: Node) -> Value | None:
    """Biases get their integers back when their layer is written. Bytes may be an integer kernel's operand."""
    if not is_stored(node.output) or not is_incidental(node.output):
        return None
    params = node.attrs["params"]
    is_bias = any(user.op in fake_quantize.LAYERS for user in node.output.users)
    is_operand = any(user.op in ("add", "sub", "mul") for user in node.output.users) and not is_bias
    if is_operand and fake_quantize.per_tensor_qparams(params, node.input(0).dtype, INT8):
        return None
    return expanded(node.output)


@RULES.on("conv")
def convert_pointwise_conv_to_linear(b: Builder, node: Node) -> Value | None:
    """Only FULLY_CONNECTED takes weights in blocks."""
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    _, params = stored_form(weight) or (None, None)
    if params is None or not params.block_size or CHANNELS_LAST not in node.attrs or node.attrs["groups"] != 1:
        return None
    if {*weight.shape[2:], *node.attrs["strides"]} != {1} or x.shape[1:-1] != node.output.shape[1:-1]:
        return None
    matrix = b.reshape(weight, weight.shape[:2])
    return b.apply("linear", x, matrix, bias, activation=node.attrs.get(ACTIVATION))[0]


def _fit_constant(b: Builder, node: Node, has_blocks: bool) -> Value | None:
    """Once the weights have their last form: put what DEQUANTIZE cannot read in other terms."""
    if not is_stored(node.output) or is_native_constant(node):
        return None
    (data,) = node.operands
    params = node.attrs["params"]
    if has_blocks and has_native_blocks(node):
        b.note("LiteRT rounds activations to 8 bits when it multiplies them by weights in blocks")
        return None
    shape = data.type.static_shape
    block = params.block_size
    axis = params.axis
    if data.dtype.itemsize > 1 or (block and shape[axis] % block):
        b.note(f"LiteRT cannot read {data.dtype.name} weights with such scales, so they are expanded to float32")
        return expanded(node.output)
    b.note("LiteRT has no kernel for the scales of some weights, so it multiplies them out on every run")
    grouped = [*shape[:axis], -1, block, *shape[axis + 1 :]] if block else shape
    unit = Quantization(np.ones((), FLOAT32), np.zeros((), data.dtype), bits=params.bits)
    scale, zero = (
        np.expand_dims(values, axis + 1) if block else values.reshape(-1, *[1] * (data.rank - axis - 1))
        for values in (params.scale.astype(FLOAT32), params.zero_point.astype(FLOAT32))
    )
    steps = b.dequantize(b.reshape(data, grouped), params=unit)
    return b.reshape(b.mul(b.sub(steps, zero) if zero.any() else steps, scale), shape)


def fit_constants(graph: Graph, has_blocks: bool) -> None:
    if any(node.op == "dequantize" for node in graph.all_nodes()):
        rewrite(graph, lambda b, node: _fit_constant(b, node, has_blocks))


def form_integer_regions(graph: Graph, runtime: str) -> None:
    _shed_scales(graph)
    form_regions(graph, runtime, moves, computes)


def note_slow_int4(graph: Graph) -> None:
    if any(_is_slow_int4(node) for node in graph.all_nodes()):
        graph.note("XNNPACK takes 4-bit weights only in blocks; LiteRT runs the other 4-bit layers on slower kernels")


def _shed_scales(graph: Graph) -> None:
    """Kernels that move plain integers must not see scales, or they would pad with the zero point, or refuse."""
    for nested in graph.graphs():
        for node in nested:
            _shed_constant_scales(node)
        inner_inputs = [] if nested is graph else nested.inputs
        results = [value for node in nested for value in node.outputs]
        for value in (*inner_inputs, *results):
            if value.type.quant and not (value.made_by("quantize") and nested is graph):
                value.type = value.type._replace(quant=None)
    for value in graph.inputs:
        _copy_input_without_scales(graph, value)


def _shed_constant_scales(node: Node) -> None:
    for position, value in enumerate(node.inputs):
        if value is not None and value.is_constant and value.type.quant and node.op != "dequantize":
            node.set_input(position, Value(value.type._replace(quant=None), value.name, value.weights))


def _copy_input_without_scales(graph: Graph, value: Value) -> None:
    uses = [use for use in value.uses if use[0].op not in ("dequantize", "cast", "identity", "shape", RETURN)]
    if value.type.quant and uses:
        plain = Builder(graph, graph.sink.next).identity(value)
        plain.type = plain.type._replace(quant=None)
        for user, position in uses:
            user.set_input(position, plain)


def _with_scales(graph: Graph, value: Value, scales: Quantization) -> Value:
    """The value to give as an output. An integer kernel writes it directly."""
    if (node := value.made_by("quantize")) is None:
        if not value.made_by("cast", "identity") or len(value.uses) > 1:
            value = Builder(graph).identity(value)
        value.type = value.type._replace(quant=scales)
        return value
    edge = node.input(0).made_by("requantize")
    quantized = edge.input(0) if edge and is_quantized(edge.input(0)) else None
    if quantized is None or quantized in graph.outputs:
        return value
    qparams = qparams_of(quantized)
    return quantized if qparams == scales and qparams.zero_point.dtype == value.dtype else value


def _is_slow_int4(node: Node) -> bool:
    _, params = _stored_weights(node)
    return params is not None and (params.bits or 8) <= 4 and not params.block_size
