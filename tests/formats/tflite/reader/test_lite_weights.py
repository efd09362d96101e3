"""Quantised models, and the encodings of weights."""

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, check, ints, litert, quant, read, saved
from support import noise, op_names, run_file

import nnferry
from nnferry.errors import InvalidModelError

WINDOW = {"stride_h": 1, "stride_w": 1}


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def check_levels(m, y, levels=1):
    """Kernels round their own way, so results may be a level apart."""
    m.output(m.op("DEQUANTIZE", y))
    (want,) = litert(m)(m.feeds).values()
    assert len(np.unique(want)) > 4
    check(m, tolerance=1.01 * levels * m.tensors[y]["quantization"]["scale"][0] / np.abs(want).max())


def quantized_conv(dtype=np.int8, code="CONV_2D"):
    m, kind = Lite(), np.dtype(dtype).name.upper()
    step, zero = {"INT8": (0.02, -3), "UINT8": (0.02, 120), "INT16": (1e-4, 0)}[kind]
    x = m.input(integers(dtype, 1, 5, 5, 4), "x", quantization=quant(step, zero))
    shape, axis = ((4, 3, 3, 4), 0) if code == "CONV_2D" else ((1, 3, 3, 4), 3)
    scales = np.array([0.004] if kind == "UINT8" else [0.004, 0.002, 0.003, 0.001])
    weights = integers(np.uint8, *shape) if kind == "UINT8" else integers(np.int8, *shape, low=-127)
    weight = m.constant(weights, quantization=quant(scales, 131 * (kind == "UINT8"), axis))
    offsets = integers(np.int64 if kind == "INT16" else np.int32, 4, low=-9000, high=9000)
    bias = m.constant(offsets, quantization=quant(scales * step, 0, axis))
    options = ("Conv2D" if code == "CONV_2D" else "DepthwiseConv2D", {**WINDOW, "fused_activation_function": "RELU"})
    out = m.tensor(type=kind, quantization=quant(step * 2, zero))
    if code != "CONV_2D":
        m.tensors[bias]["quantization"]["quantized_dimension"] = 0
    return m, m.op(code, x, weight, bias, out=out, options=options)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("code", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_quantized_convolution(dtype, code):
    check_levels(*quantized_conv(dtype, code), levels=1 + (dtype == np.int16))


def test_scales_and_integer_weights_are_kept():
    m, y = quantized_conv()
    graph = read(m.output(y))
    assert float(graph.inputs[0].type.quant.scale) == np.float32(0.02)
    assert (float(graph.outputs[0].type.quant.scale), int(graph.outputs[0].type.quant.zero_point)) == (
        np.float32(0.04),
        -3,
    )
    stored = {n.inputs[0].dtype.name: n for n in graph if n.op == "dequantize" and n.inputs[0].is_constant}
    np.testing.assert_array_equal(stored["int8"].attrs["params"].scale, np.float32([0.004, 0.002, 0.003, 0.001]))
    np.testing.assert_array_equal(stored["int8"].inputs[0].array(), integers(np.int8, 4, 3, 3, 4, low=-127))
    assert "int32" in stored


@pytest.mark.parametrize("change", [{"quantization": None}, {"quantization": quant([8e-5, 4e-5, 6e-5, 2e-5], 0, 3)}])
def test_a_bias_with_no_scale_or_with_its_filter_s_axis(change):
    m, y = quantized_conv(code="DEPTHWISE_CONV_2D")
    (want,) = litert(m.output(m.op("DEQUANTIZE", y)))(m.feeds).values()
    m.tensors[m.operators[0]["inputs"][2]] |= change
    check(m, targets="numpy", expected=[want], tolerance=0.0404 / want.max())


def test_quantized_padding_is_the_zero_point_and_a_concatenation_rescales():
    m = Lite()
    x = m.input(integers(np.uint8, 2, 3), quantization=quant(0.1, 100))
    other = m.input(integers(np.uint8, 2, 5), quantization=quant(0.03, 7))
    padded = m.op("PAD", x, [[0, 0], [1, 1]], out=m.tensor(type="UINT8", quantization=quant(0.1, 100)))
    out = m.tensor(type="UINT8", quantization=quant(0.07, 90))
    check_levels(m, m.op("CONCATENATION", padded, other, out=out, options=("Concatenation", {})))


def test_moves_and_casts_see_the_stored_integers():
    m = Lite()
    x = m.input(integers(np.int8, 2, 3), quantization=quant(0.1, 5))
    moved = m.op("RESHAPE", x, [6], out=m.tensor(type="INT8", quantization=quant(0.5, -2)))
    check(m.output(m.op("DEQUANTIZE", moved), m.op("CAST", x)))


def test_requantization_from_uint8_to_int8():
    m = Lite()
    x = m.input(integers(np.uint8, 40), quantization=quant(0.1, 128))
    check(m.output(m.op("QUANTIZE", x, out=m.tensor(type="INT8", quantization=quant(0.1)))))


@pytest.mark.parametrize("label", [np.int8, np.uint8])
def test_hybrid_weights(label):
    m, weights = Lite(), integers(np.int8, 5, 16, low=-127)
    weight = m.constant(weights.view(label), quantization=quant(0.01))
    m.output(m.op("FULLY_CONNECTED", m.input(noise(2, 16)), weight, None, options=("FullyConnected", {})))
    check(
        m, expected=[noise(2, 16) @ weights.T * np.float32(0.01)], approximate=False, targets=("mnn", "tflite", "onnx")
    )
    check(m, tolerance=0.02)  # each runtime rounds the data in its own way


def packed(values):
    nibbles = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
    return nibbles[::2] | nibbles[1::2] << 4


def test_int4_weights():
    m, values = Lite(), integers(np.int8, 3, 5, low=-8, high=7)
    weight = m.tensor([3, 5], "INT4", data=packed(values), quantization=quant([0.1, 0.2, 0.3]))
    check(m.output(m.op("ADD", m.input(noise(3, 5)), m.op("DEQUANTIZE", weight))))
    assert next(iter(read(m))).attrs["params"].bits == 4


def test_int4_weights_in_blocks():
    m, values = Lite(), integers(np.int8, 4, 64, low=-8, high=7)
    scales = np.abs(noise(4, 2)).astype(np.float16)
    blocks = ("BlockwiseQuantization", {"scales": int(m.constant(scales)), "zero_points": -1, "block_size": 32})
    weight = m.tensor([4, 64], "INT4", data=packed(values), quantization={"details": blocks})
    m.output(m.op("FULLY_CONNECTED", m.input(noise(2, 64)), weight, None, options=("FullyConnected", {})))
    exact = [noise(2, 64) @ (values * np.repeat(np.float32(scales), 32, 1)).T]
    check(m, targets="numpy", expected=exact)
    check(m, targets=("mnn", "tflite", "onnx"), expected=exact, approximate=False)
    check(m, targets="numpy", tolerance=0.02)


def test_a_quantized_embedding_table():
    m = Lite()
    table = m.constant(integers(np.int8, 5, 4), quantization=quant([0.1, 0.2, 0.3, 0.4, 0.5]))
    check(m.output(m.op("EMBEDDING_LOOKUP", m.input(ints(4, 0, 2)), table)))


def test_float16_weights_stay_float16_views_of_the_file():
    m = Lite()
    check(m.output(m.op("MUL", m.input(noise(2, 3)), m.op("DEQUANTIZE", noise(3, dtype=np.float16)))))
    graph = read(m)
    assert op_names(graph) == ["dequantize", "mul"]
    weights = next(iter(graph)).inputs[0].array()
    assert weights.dtype == np.float16
    assert not weights.flags.writeable


def sparse(dtype=np.float32, indices=(0, 2, 1)):
    """[4, 6] in blocks of 2x2, of which three are stored."""
    m = Lite()
    rows = {"format": "SPARSE_CSR", "array_segments": ("Uint8Vector", {"values": [0, 2, 3]})}
    rows["array_indices"] = ("Uint16Vector", {"values": list(indices)})
    levels = [{"dense_size": 2}, rows, {"dense_size": 2}, {"dense_size": 2}]
    layout = {"traversal_order": [0, 1, 2, 3], "block_map": [0, 1], "dim_metadata": levels}
    kind = np.dtype(dtype).name.upper()
    dense = m.op("DENSIFY", m.tensor([4, 6], kind, data=noise(12, dtype=dtype), sparsity=layout), out=kind)
    return m.output(m.op("ADD", m.input(noise(4, 6)), dense if kind == "FLOAT32" else m.op("DEQUANTIZE", dense)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sparse_weights(dtype):
    check(sparse(dtype))


def test_a_sparse_index_out_of_range_is_refused():
    with pytest.raises(InvalidModelError, match="sparse layout"):
        read(sparse(indices=(0, 3, 1)))


def test_appended_buffers():
    m = Lite()
    m.output(m.op("ADD", m.input(noise(2, 3)), noise(3)))
    expected, data = litert(m)(m.feeds), m.buffers[1].pop("data")
    m.buffers[1] |= {"offset": 4096, "size": len(data)}
    content = m.to_bytes().ljust(4096, b"\0") + data
    check(content, m.feeds, expected=expected)
    with pytest.raises(InvalidModelError, match="truncated"):
        read(content[:-1])


def test_a_stray_scale_on_a_list_of_axes_means_nothing():
    m = Lite()
    axes = m.constant([1], quantization=quant(0.5))
    check(m.output(m.op("SUM", m.input(noise(2, 3)), axes, options=("Reducer", {}))), targets="numpy")


@pytest.mark.parametrize(
    ("code", "dtype", "scale", "output_scale"),
    [
        ("RSQRT", np.int16, 1e-4, 1e-3),
        ("EXP", np.int16, 2e-3, 1e-3),
        ("LOG", np.int16, 1e-2, 3e-4),  # so steep at 0 that the table's slope wraps around
        ("LOG", np.int8, 0.05, 0.03),
    ],
)
def test_integer_functions_follow_litert_s_tables(code, dtype, scale, output_scale):
    limits, m = np.iinfo(dtype), Lite()
    x = np.concatenate([np.linspace(limits.min, limits.max, 700), np.arange(-128, 128)]).astype(dtype)
    x = x[x >= 0] if code == "RSQRT" else x  # LiteRT refuses the others
    result = m.tensor(type=x.dtype.name.upper(), name="y", quantization=quant(output_scale))
    m.output(m.op(code, m.input(x, "x", quantization=quant(scale)), out=result))
    with saved(m) as source:
        for path in (source.with_suffix(".mnn"), source.with_suffix(".tflite")):
            nnferry.convert(source, path)
            ours = run_file(path, m.feeds)["y"]
            assert np.abs(ours.astype(int) - litert(m)(m.feeds)["y"]).max() <= 1
