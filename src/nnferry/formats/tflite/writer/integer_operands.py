"""Give emitted operators their integer operands and tensor types.

The kernels write an integer layer just as a float one, with DEQUANTIZE before its weights. This takes those away.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from nnferry.backend.int8.regions import is_quantized
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph, needed_operators
from nnferry.formats.tflite.writer.ops.quantization import scalar_qparams
from nnferry.ir import FLOAT32, INT8, INT32, Builder, DType, Graph, Quantization, Value, Weights, constant
from nnferry.ops.quantization import integer_bias, is_centered
from nnferry.passes.quantized_weights import transposed_params

# The positions of the data and of the bias. The weights are always second.
_LAYERS = {"CONV_2D": (0, 2), "DEPTHWISE_CONV_2D": (0, 2), "FULLY_CONNECTED": (0, 2), "TRANSPOSE_CONV": (2, 3)}
_ARITHMETIC = ("ADD", "SUB", "MUL")

# The float layers that are given their int8 weights as they are, with no DEQUANTIZE.
HybridLayers = Literal["none", "asked", "all"]


def resolve_operands(subgraph: Subgraph, hybrid_layers: HybridLayers) -> None:
    resolver = _Resolver(hybrid_layers)
    for operator in subgraph.operators:
        for inner in operator.subgraphs:
            resolve_operands(inner, hybrid_layers)
        resolver.visit(operator)
    subgraph.operators = needed_operators(subgraph.operators, subgraph.outputs)
    for operator in subgraph.operators:
        for value in filter(is_quantized, operator.outputs):
            value.type = value.type._replace(dtype=_integer_type(value))


def _integer_type(value: Value) -> DType:
    assert value.type.quant is not None
    return value.type.quant.zero_point.dtype if value.is_float else value.dtype


def _suits_hybrid_kernel(weights: Value, result: Value) -> bool:
    """Symmetric int8, with at most a scale for each output channel."""
    params = weights.type.quant
    if params is None or weights.dtype != INT8 or not is_centered(weights, params):
        return False
    is_depthwise = weights.rank == 4 and weights.shape[0] == 1 and weights.shape[3] == result.shape[3]
    return params.axis in (None, 3 if is_depthwise else 0)


class _Resolver:
    def __init__(self, hybrid_layers: HybridLayers) -> None:
        self._hybrid_layers = hybrid_layers
        self._stored: dict[Value | None, Value] = {}  # by the result of its DEQUANTIZE
        self._retyped: dict[tuple[Weights, DType], Weights] = {}
        self._folder = Builder(Graph())

    def visit(self, operator: Operator) -> None:
        inputs = list(operator.inputs)
        result = operator.outputs[0]
        if operator.code == "TRANSPOSE" and inputs[0] in self._stored and inputs[1] is not None:
            operator.code = "DEQUANTIZE"
            inputs = [self._transposed(self._stored[inputs[0]], inputs[1].elements())]
        if operator.code == "DEQUANTIZE" and (data := inputs[0]) is not None and data.is_constant:
            is_signed = data.type.quant is not None and is_centered(data, data.type.quant)
            self._stored[result] = self._as(data, INT8) if is_signed else data
            inputs[0] = self._stored[result]
        elif operator.code in _LAYERS and inputs[1] in self._stored:
            self._give_weights(inputs, result, *_LAYERS[operator.code])
        elif operator.code in _ARITHMETIC and is_quantized(result):
            inputs = [self._integers(value, _integer_type(result)) for value in inputs if value is not None]
        operator.inputs = inputs

    def _transposed(self, data: Value, perm: list[int]) -> Value:
        moved = self._folder.transpose(data, perm=perm)
        return Value(moved.type._replace(quant=transposed_params(data.type.quant, perm)), data.name, moved.weights)

    def _give_weights(self, inputs: list[Value | None], result: Value, data_at: int, bias_at: int) -> None:
        weights = self._stored[inputs[1]]
        x = inputs[data_at]
        bias = inputs[bias_at] if bias_at < len(inputs) else None
        params = weights.type.quant
        is_wanted = self._hybrid_layers == "all" or (self._hybrid_layers == "asked" and params and params.dynamic)
        if params is not None and params.block_size:
            inputs[1] = weights
        elif is_quantized(result):
            assert params is not None and x is not None and x.type.quant is not None
            inputs[1] = self._as(weights, _integer_type(result))
            if bias is not None:
                scale = np.asarray(x.type.quant.scale * params.scale, FLOAT32)
                steps = integer_bias(bias.array(), scale)
                assert steps is not None
                qparams = Quantization(scale, np.zeros(scale.shape, INT32), 0 if scale.ndim else None)
                inputs[bias_at] = constant(steps, name=bias.name, quant=qparams)
        elif is_wanted and data_at == 0 and _suits_hybrid_kernel(weights, result):
            inputs[1] = weights

    def _integers(self, value: Value, dtype: DType) -> Value:
        if (number := value.scalar()) is not None:
            steps = np.full(value.type.static_shape, 127 * np.sign(number), INT8)
            return self._as(constant(steps, quant=scalar_qparams(number)), dtype)
        return self._as(self._stored[value], dtype) if value in self._stored else value

    def _as(self, data: Value, dtype: DType) -> Value:
        """The same real numbers in the other 8-bit type."""
        params = data.type.quant
        weights = data.weights
        assert params is not None and weights is not None
        if data.dtype == dtype:
            return data
        half_range = 2 ** ((params.bits or 8) - 1)
        shift = -half_range if dtype == INT8 else half_range
        recipe = Weights(weights.shape, dtype, lambda: weights.load().astype(np.int16) + shift)
        params = params._replace(zero_point=(params.zero_point.astype(INT32) + shift).astype(dtype))
        return constant(self._retyped.setdefault((weights, dtype), recipe), name=data.name, quant=params)
