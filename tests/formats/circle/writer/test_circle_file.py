"""Circle files as a whole: their interface, weights, limits, and the way back."""

import numpy as np
import pytest
from formats.circle.writer.onert_runs import Written, check
from support import Onnx, check_file, check_onnx, noise, run_file

import nnferry
from nnferry.errors import UnsupportedError
from nnferry.ir import INT8, UINT8, Quantization, Weights, constant

WINDOW = {"strides": (1, 1), "dilations": (1, 1), "pads": (1, 1, 1, 1)}


def small_network():
    m = Onnx()
    x = m.input("image", noise(2, 3, 8, 8), shape=["N", 3, 8, 8])
    features = m.Relu(m.Conv(x, noise(4, 3, 3, 3), noise(4), pads=[1, 1, 1, 1]), outputs=["features"])
    scores = m.Softmax(m.MatMul(m.Flatten(features), noise(256, 5) / 50), outputs=["scores"])
    return m.output(scores, features, x)


def test_a_conversion_runs_and_verifies_on_onert():
    report = check_onnx(small_network(), [{"image": noise(n, 3, 8, 8)} for n in (2, 1)], "circle", verify=True)
    assert report["circle"].verified


def test_the_reader_takes_the_file_back(tmp_path):
    m, path = small_network(), tmp_path / "model.circle"
    source = m.save(tmp_path / "model.onnx")
    nnferry.convert(source, path)
    assert path.read_bytes()[4:8] == b"CIR0"
    feeds = [{"image": noise(n, 3, 8, 8)} for n in (1, 3)]
    check_file(path, feeds, [run_file(source, feed) for feed in feeds], ["onnx", "circle"])


def test_a_convolution_and_its_activation_are_one_operator():
    written = check(lambda b, x: b.relu(b.conv(x, noise(4, 3, 3, 3), **WINDOW)), {"x": noise(1, 3, 5, 5)})
    assert written.codes == ["TRANSPOSE", "CONV_2D", "TRANSPOSE"]


def compressed(b, dtype, **params):
    stored = np.random.default_rng(0).integers(0, 15, (4, 4, 3, 3)).astype(dtype)
    return b.dequantize(stored, params=Quantization(**params))


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize(
    "params",
    [
        {"scale": np.array(0.1, np.float32), "zero_point": np.array(3)},
        {"scale": np.float32([0.1, 0.2, 0.3, 0.4]), "zero_point": np.int64([0, 1, 2, 3]), "axis": 0},
    ],
)
def test_8_bit_weights_stay_small(dtype, params):
    written = check(lambda b, x: b.conv(x, compressed(b, dtype, **params), **WINDOW), {"x": noise(1, 4, 5, 5)})
    assert max(len(buffer.data) for buffer in written.model.buffers if buffer.data is not None) == 4 * 4 * 3 * 3
    assert written.codes.count("TRANSPOSE") == 2
    assert not written.notes


@pytest.mark.parametrize(
    "weights",
    [
        lambda b: b.dequantize(noise(4, 4, 3, 3, dtype=np.float16)),
        lambda b: compressed(
            b, INT8, scale=np.abs(noise(4, 2, 3, 3)), zero_point=np.zeros((4, 2, 3, 3), int), axis=1, block_size=2
        ),
    ],
)
def test_other_weights_become_floats_with_a_note(weights):
    written = check(lambda b, x: b.conv(x, weights(b), **WINDOW), {"x": noise(1, 4, 5, 5)})
    assert "stored as float32" in written.notes


def test_a_quantized_layer_keeps_its_interface():
    params = Quantization(np.array(0.25, np.float32), np.array(-3))

    def build(b, x):
        return b.quantize(b.mul(b.dequantize(x, params=params), 1.5), params=params, dtype=INT8)

    written = check(build, {"x": np.int8([-128, -40, -3, 0, 50, 127])})
    main = written.model.subgraphs[0]
    output = main.tensors[int(main.outputs[0])]
    assert (output.type, list(output.quantization.scale), list(output.quantization.zero_point)) == (
        "INT8",
        [0.25],
        [-3],
    )
    assert "computed in float32" in written.notes


@pytest.mark.parametrize(("dtype", "storage_type"), [("float16", "float32"), ("uint8", "int32"), ("uint32", "int64")])
def test_an_input_of_a_missing_type_is_widened_with_a_note(dtype, storage_type):
    written = check(lambda b, x: b.add(x, x), {"x": np.array([1, 200], dtype)})
    assert written.graph.inputs[0].dtype == storage_type
    assert dtype in written.notes


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.float32(1), "input x is a scalar"),
        (noise(0, 2), "input x is empty"),
        (noise(*[1] * 7), "input x has 7 axes"),
        (np.uint64([1]), "input x is uint64"),
    ],
)
def test_inputs_that_onert_cannot_bind_are_refused(x, message):
    with pytest.raises(UnsupportedError, match=message):
        Written(lambda b, x: b.add(x, x), {"x": x})


def test_random_numbers_are_refused():
    with pytest.raises(UnsupportedError, match="random numbers"):
        Written(lambda b, x: b.add(x, b.random_uniform([2])), {"x": noise(2)})


def test_external_weights_are_refused():
    with pytest.raises(UnsupportedError, match="external weights"):
        Written(lambda b, x: b.neg(x), {"x": noise(2)}, external_weights=True)


def test_more_than_2_gib_is_refused_before_any_weight_is_loaded():
    table = constant(Weights((2**20, 2**9), np.dtype(np.float32), lambda: pytest.fail("the weights were loaded")))
    with pytest.raises(UnsupportedError, match="2 GiB"):
        Written(lambda b, x: b.gather(table, x, axis=0), {"x": np.int32([1])})
