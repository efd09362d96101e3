"""Quantised activations and compressed weights."""

import numpy as np
import onnx
import pytest
from formats.onnx.writer.written import op_types, written
from support import noise

from nnferry.ir import FLOAT16, INT8, INT32, UINT8, Quantization


def initializers(model):
    return {tensor.name: tensor for tensor in model.graph.initializer}


@pytest.mark.parametrize("dtype", [INT8, UINT8, np.dtype(np.int16)])
@pytest.mark.parametrize("axis", [None, 1])
def test_activations_keep_their_scales(dtype, axis):
    shape = () if axis is None else (3,)
    params = Quantization(np.abs(noise(*shape)) / 50 + 0.01, np.full(shape, 5), axis)
    model = written(lambda b, x: b.dequantize(b.quantize(x, params=params, dtype=dtype), params=params), [noise(2, 3)])
    assert op_types(model) == ["QuantizeLinear", "DequantizeLinear"]
    scale = onnx.numpy_helper.to_array(initializers(model)[model.graph.node[0].input[1]])
    np.testing.assert_array_equal(scale, params.scale)


def test_narrow_activations_saturate():
    params = Quantization(np.float32(0.1), np.int64(0), bits=4)
    written(lambda b, x: b.quantize(x, params=params, dtype=INT8), [noise(20) * 2])


@pytest.mark.parametrize(
    ("stored", "dtype", "shape", "layout"),
    [
        ("INT8", INT8, (7,), {"axis": 0}),
        ("UINT8", UINT8, (), {}),
        ("INT4", INT8, (7, 3), {"axis": 1, "block_size": 16, "bits": 4}),
        ("UINT4", UINT8, (7,), {"axis": 0, "bits": 4}),
        ("INT32", INT32, (), {}),
    ],
)
def test_compressed_weights_stay_integers(stored, dtype, shape, layout):
    integers = (np.random.default_rng(0).integers(0, 16, (7, 45)) - 8 * (dtype.kind == "i")).astype(dtype)
    params = Quantization(np.abs(noise(*shape)) + 0.1, np.full(shape, 0 if dtype == INT32 else 3), **layout)
    model = written(lambda b, x: b.mul(x, b.dequantize(integers, params=params)), [noise(7, 45)])
    assert op_types(model) == ["DequantizeLinear", "Mul"]
    assert initializers(model)[model.graph.node[0].input[0]].data_type == getattr(onnx.TensorProto, stored)


@pytest.mark.parametrize("rows", [(2,), (2, 3)])
@pytest.mark.parametrize("layout", [{"axis": 0}, {"axis": 1, "block_size": 32, "bits": 4}], ids=["w8", "w4"])
def test_compressed_linear_layers_are_exact_or_noted(rows, layout):
    integers = np.random.default_rng(0).integers(-8, 8, (16, 64)).astype(INT8)
    shape = (16, 2) if "bits" in layout else (16,)
    params = Quantization(np.abs(noise(*shape)) + 0.1, np.zeros(shape, int), **layout)
    graphs = []

    def build(b, x):
        graphs.append(b.graph)
        return b.linear(x, b.dequantize(integers, params=params))

    written(build, [noise(*rows, 64)], approximate=False)
    model = written(build, [noise(*rows, 64)], tolerance=1e-4 if len(rows) == 1 else 2e-2)
    assert "Transpose" not in op_types(model)
    assert [len(graph.notes) for graph in graphs] == [0, len(rows) - 1]


def test_half_precision_weights_stay_small():
    model = written(lambda b, x: b.linear(x, b.dequantize(noise(40, 50, dtype=FLOAT16))), [noise(2, 3, 50)])
    assert model.ByteSize() < 40 * 50 * 2 + 500


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize("layer", ["conv", "depthwise", "linear", "batched linear", "matmul"])
def test_integer_kernels_do_not_saturate(dtype, layer):
    def rounded(b, x):
        params = Quantization(np.float32(0.02), np.int64(3 if dtype == INT8 else 131))
        return b.dequantize(b.quantize(x, params=params, dtype=dtype), params=params)

    def build(b, x):
        scales, zeros = np.linspace(0.001, 0.002, 16, dtype=np.float32), np.zeros(16, int)
        shape = {"conv": (16, 16, 3, 3), "depthwise": (16, 1, 3, 3)}.get(layer, (16, 16))
        integers = np.random.default_rng(0).integers(-127, 128, shape).astype(INT8)
        weight = b.dequantize(integers, params=Quantization(scales, zeros, 0))
        bias = b.dequantize(np.arange(16, dtype=INT32) * 500, params=Quantization(scales * np.float32(0.02), zeros, 0))
        x = rounded(b, x)
        if layer == "matmul":
            return rounded(b, b.matmul(x, rounded(b, b.sin(b.mul(x, 9))), transpose_y=True))
        if "linear" in layer:
            return rounded(b, b.linear(b.reshape(x, [-1, 16]) if layer == "linear" else x, weight, bias))
        window = {"strides": (2, 2), "dilations": (1, 1), "pads": "same_upper"}
        return rounded(b, b.conv(x, weight, bias, groups=16 // shape[1], **window))

    written(build, [noise(1, 16, 9, 16)], tolerance=0.025, optimize=True)


def test_int8_inputs_and_outputs_beside_reshapes():
    one, other = (Quantization(np.float32(scale), np.int64(-5)) for scale in (0.02, 0.03))

    def build(b, x):
        y = b.abs(b.reshape(b.dequantize(x, params=one), [4, 64]))
        result = b.quantize(b.transpose(y, perm=(1, 0)), params=one, dtype=INT8)
        return result, b.reshape(b.dequantize(result, params=other), [-1])

    written(build, [np.arange(-128, 128).astype(INT8)])


def test_a_float_layer_between_quantized_ones_stays_float():
    params = Quantization(np.float32(0.02), np.int64(128))
    weight = noise(8, 8, 1, 1) / 4
    weight[0, 0] = 500  # one scale for all weights would round the others to nothing

    def build(b, x):
        y = b.conv(b.dequantize(x, params=params), weight, strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0))
        return b.dequantize(b.quantize(y, params=params, dtype=UINT8), params=params)

    written(build, [(noise(1, 8, 4, 4) * 30 + 128).astype(UINT8)], tolerance=0.01, optimize=True)
