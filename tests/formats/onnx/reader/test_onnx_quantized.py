"""Quantised operators keep their scales and integer weights."""

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import MICROSOFT, check_reference, integers, read_graph
from onnx import TensorProto, helper
from support import Onnx, check_onnx, noise, op_names, single_op

STEP, ZERO = np.float32(0.03), np.uint8(120)
COARSE, MIDDLE = np.float32(0.11), np.uint8(131)
# Scales that share a factor with COARSE put sums exactly on a half, which runtimes round either way.
FILTERS, SCALES = integers(3, 2, 3, 3, low=-60, high=60, dtype=np.int8), np.float32([0.0041, 0.0073, 0.0113])
MATRIX = integers(6, 3, low=-60, high=60, dtype=np.int8)
NO_OFFSETS = np.zeros(3, np.int8)
ONE_STEP = 0.02  # of the largest output: a sum may land on the other side of a rounding


def between_floats(op, *operands, **attributes):
    """quantise -> op -> dequantise, where "q" stands for the quantised input."""
    m = Onnx()
    q = m.QuantizeLinear(m.input("x", noise(1, 2, 6, 6) * 2), STEP, ZERO)
    y = m.node(op, *(q if isinstance(item, str) else item for item in operands), **attributes)
    return m.output(m.DequantizeLinear(y, COARSE, MIDDLE))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("QLinearConv", [FILTERS, SCALES, NO_OFFSETS, COARSE, MIDDLE, np.int32([900, -4000, 7])], {"pads": [1] * 4}),
        ("QLinearMatMul", [MATRIX, SCALES, NO_OFFSETS, COARSE, MIDDLE], {}),
        ("QLinearAdd", ["q", COARSE, ZERO, COARSE, MIDDLE], MICROSOFT),
        ("QLinearLeakyRelu", [COARSE, MIDDLE], {"alpha": 0.3, **MICROSOFT}),
        ("QLinearAveragePool", [COARSE, MIDDLE], {"kernel_shape": [1, 1], "strides": [2, 1], **MICROSOFT}),
    ],
)
def test_integer_operator(op, operands, attributes):
    check_onnx(between_floats(op, "q", STEP, ZERO, *operands, **attributes), tolerance=ONE_STEP)


def test_integer_classifier_head():
    m = Onnx()
    q = m.QuantizeLinear(m.input("x", noise(2, 3, 3, 3) * 3), STEP, ZERO)
    q = m.Flatten(m.QLinearGlobalAveragePool(q, STEP, ZERO, STEP, MIDDLE, **MICROSOFT))
    q = m.QLinearConcat(STEP, ZERO, q, STEP, MIDDLE, q, STEP, ZERO, axis=1, **MICROSOFT)
    bias = np.int32([900, -4000, 7])
    q = m.QGemm(q, STEP, ZERO, MATRIX.T, SCALES, NO_OFFSETS, bias, STEP, MIDDLE, transB=1, alpha=2.0, **MICROSOFT)
    fine = np.float32(1 / 256), np.uint8(0)
    heads = (
        m.QLinearSoftmax(q, STEP, MIDDLE, *fine, opset=13, **MICROSOFT),
        m.QLinearSigmoid(q, STEP, MIDDLE, *fine, **MICROSOFT),
    )
    check_onnx(m.output(*(m.DequantizeLinear(head, *fine) for head in heads)), tolerance=ONE_STEP)


def test_scales_and_integer_weights_reach_the_graph():
    m = Onnx()
    x = m.DequantizeLinear(m.QuantizeLinear(m.input("x", noise(1, 2, 5, 5)), STEP, ZERO), STEP, ZERO)
    graph = read_graph(m.output(m.Conv(x, m.DequantizeLinear(FILTERS, SCALES, axis=0))))
    assert op_names(graph) == ["quantize", "dequantize", "dequantize", "conv"]
    activation, weights = (value.producer for value in graph.outputs[0].producer.inputs[:2])
    assert (activation.attrs["params"].scale, activation.attrs["params"].zero_point) == (STEP, ZERO)
    np.testing.assert_array_equal(weights.attrs["params"].scale, SCALES)
    np.testing.assert_array_equal(weights.inputs[0].array(), FILTERS)
    check_onnx(m)


@pytest.mark.parametrize(
    ("op", "weights", "shape"),
    [("MatMulInteger", MATRIX, (4, 6)), ("ConvInteger", FILTERS.view(np.uint8), (1, 2, 5, 5))],
)
def test_dynamic_quantization_keeps_integer_weights(op, weights, shape):
    m = Onnx()
    q, scale, zero = m.DynamicQuantizeLinear(m.input("x", noise(*shape)), outputs=3)
    sums = m.node(op, q, weights, zero, weights.dtype.type(3))
    check_onnx(m.output(m.Mul(m.Cast(sums, to=TensorProto.FLOAT), scale)))
    stored = [node.inputs[0] for node in read_graph(m) if node.op == "dequantize"]
    assert [value.dtype for value in stored] == [weights.dtype]


def test_fused_dynamic_quantization():
    m = single_op("DynamicQuantizeMatMul", noise(4, 6), constants=[MATRIX, SCALES, NO_OFFSETS, noise(3)], **MICROSOFT)
    check_onnx(m, approximate=False)
    check_onnx(m, tolerance=0.02)  # each runtime rounds the data in its own way


def test_integer_products_are_exact():
    m = single_op("MatMulInteger", integers(4, 9), constants=[integers(9, 5), np.uint8(7), integers(5)])
    check_onnx(m)


def test_scales_may_be_inputs():
    m = Onnx()
    x, scale = m.input("x", noise(2, 3, 4)), m.input("scale", SCALES * 5)
    check_onnx(m.output(m.DequantizeLinear(m.QuantizeLinear(x, scale, NO_OFFSETS), scale, NO_OFFSETS)))


def test_four_bit_blocks():
    m = Onnx()
    m.initializers.append(
        helper.make_tensor("w", TensorProto.INT4, [7, 3], integers(21, low=-8, high=7, dtype=np.int8))
    )
    weights = m.DequantizeLinear("w", np.abs(noise(2, 3)), axis=0, block_size=4)
    check_reference(m.output(m.MatMul(m.input("x", noise(2, 7)), weights)))
    assert next(iter(read_graph(m))).attrs["params"].bits == 4


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT8E5M2"])
def test_activations_round_to_narrow_types(kind):
    m = Onnx()
    q = m.QuantizeLinear(m.input("x", noise(5, 7) * 3), 0.5, output_dtype=getattr(TensorProto, kind))
    check_reference(m.output(m.DequantizeLinear(q, 0.5)))
