"""The written file: its interface, where its weights go, and which operators it spends time on."""

import MNN
import numpy as np
import pytest
from formats.mnn.writer.mnn_files import check, conv, operators, read_net, write
from support import assert_close, build_graph, noise, run_file, write_graph

from nnferry.ir import FLOAT32, UINT8, Weights, constant
from nnferry.options import WriteOptions

IMAGE = {"x": noise(1, 8, 6, 6)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mnn"


def written(path, build, feed):
    """The operators of a file that gives the right answer."""
    check(build, *feed.values())
    write(path, build, feed)
    return operators(path)


def test_outputs_may_be_inputs_constants_or_each_other():
    check(lambda b, x, unused: [x, b.relu(x), b.relu(x), b.value([1.5, 2]), b.value([1.5, 2])], noise(3), noise(2))


def test_bytes_stay_bytes_at_the_edges(path):
    feed = {"x": np.uint8([[0, 200, 255]])}
    write(path, lambda b, x: [b.add(x, 100), b.cast(b.mul(b.cast(x, dtype=FLOAT32), 0.5), dtype=UINT8), x], feed)
    results = run_file(path, feed)
    assert read_net(path).oplists[0].main.dtype == "DT_UINT8"
    assert [value.dtype for value in results.values()] == [np.uint8] * 3
    assert [value.tolist() for value in results.values()] == [[[100, 44, 99]], [[0, 100, 127]], [[0, 200, 255]]]


def test_names_dynamic_sizes_and_business_code_are_kept(path):
    def build(b, x):
        inner = conv(b, x, noise(4, 8, 3, 3))
        inner.name = "features"
        return b.tanh(inner)

    write_graph(build_graph(build, IMAGE, {"x": ("N", 8, "H", 6)}), path, WriteOptions(), biz_code="demo")
    net = read_net(path)
    assert (net.bizCode, list(net.oplists[0].main.dims)) == ("demo", [-1, 8, -1, 6])
    results = run_file(path, IMAGE, ["features", "y0"])
    assert_close(results["y0"], np.tanh(results["features"]))


def test_the_session_api_runs_a_file_without_control_flow(path):
    write(path, lambda b, x: b.softmax(conv(b, x, noise(4, 8, 3, 3)), axis=1), IMAGE)
    interpreter = MNN.Interpreter(str(path))
    session = interpreter.createSession({"numThread": 2})
    tensor = MNN.Tensor(IMAGE["x"].shape, MNN.Halide_Type_Float, IMAGE["x"], MNN.Tensor_DimensionType_Caffe)
    interpreter.getSessionInput(session, "x").copyFrom(tensor)
    assert interpreter.runSession(session) == 0
    assert_close(interpreter.getSessionOutput(session, "y0").getNumpyData(), run_file(path, IMAGE)["y0"])


def test_the_same_graph_gives_the_same_bytes(tmp_path):
    def build(b, x):
        return b.emit("top_k", b.flatten(conv(b, x, noise(4, 8, 3, 3))), 5, axis=0)

    for name in ("one.mnn", "two.mnn"):
        write(tmp_path / name, build, IMAGE, {"x": ("N", 8, None, 6)})
    assert (tmp_path / "one.mnn").read_bytes() == (tmp_path / "two.mnn").read_bytes()


def shared_layers(b, x):
    weight = constant(noise(64, 64) / np.float32(8))
    for _ in range(4):
        x = b.tanh(b.linear(x, weight))
    return b.add(x, noise(8, 64))


def test_shared_weights_are_stored_once(path):
    written(path, shared_layers, {"x": noise(8, 64)})
    assert path.stat().st_size < 1.5 * 64 * 64 * 4
    assert list(path.parent.iterdir()) == [path]


def test_weights_can_go_in_a_side_file(path):
    check(shared_layers, noise(8, 64), external_weights=True)
    write(path, shared_layers, {"x": noise(8, 64)}, external_weights=True)
    assert path.with_name("model.mnn.weight").stat().st_size == (64 + 1 + 8) * 64 * 4
    assert path.stat().st_size < 4096


def test_weights_are_not_realized_before_they_are_written(path):
    loads = []

    def load():
        loads.append(path.exists())
        return noise(128, 128)

    graph = build_graph(lambda b, x: b.linear(x, constant(Weights((128, 128), FLOAT32, load))), {"x": noise(2, 128)})
    write_graph(graph, path, WriteOptions())
    assert loads == [True]


def test_a_residual_network_is_packed_once(path):
    def build(b, x):
        x = b.relu(conv(b, x, noise(8, 8, 3, 3)))
        y = b.clip(conv(b, x, noise(8, 1, 3, 3), groups=8), low=0.0, high=6.0)
        y = b.relu(b.add(conv(b, y, noise(8, 8, 1, 1)), x))
        return b.reduce_mean(b.sigmoid(b.add(b.mul(y, noise(8, 1, 1)), noise(8, 1, 1, seed=1))), axes=[2, 3])

    layers = ["Convolution", "ConvolutionDepthwise", "Convolution", "BinaryOp", "Scale", "UnaryOp", "Pooling"]
    assert written(path, build, IMAGE) == ["ConvertTensor", *layers, "ConvertTensor"]


def test_an_activation_is_not_fused_when_its_operand_is_needed(path):
    def build(b, x):
        inner = conv(b, x, noise(8, 8, 3, 3))
        return b.relu(inner), inner

    assert written(path, build, IMAGE).count("BinaryOp") == 1


def test_dense_layers_stay_packed_across_their_activation(path):
    def build(b, x):
        return b.linear(b.mul(b.silu(b.linear(x, noise(16, 8))), b.linear(x, noise(16, 8, seed=1))), noise(8, 16))

    found = written(path, build, {"x": noise(2, 5, 8)})
    assert [found.count(kind) for kind in ("Convolution", "ConvertTensor", "Reshape")] == [3, 2, 2]


def test_one_dimensional_convolutions_stay_packed(path):
    def build(b, x):
        x = conv(b, x, noise(8, 4, 3))
        signal, gate = b.emit("split", conv(b, b.leaky_relu(x, slope=0.1), noise(16, 8, 3)), axis=1, sizes=[8, 8])
        return conv(b, b.add(x, b.mul(b.tanh(signal), b.sigmoid(gate))), noise(2, 8, 3))

    assert written(path, build, {"x": noise(1, 4, 9)}).count("ConvertTensor") == 2


def test_a_channels_last_image_is_packed_without_an_extra_copy(path):
    def build(b, x):
        return b.transpose(conv(b, b.transpose(x, perm=(0, 3, 1, 2)), noise(4, 3, 3, 3)), perm=(0, 2, 3, 1))

    assert "Cast" not in written(path, build, {"x": noise(2, 5, 6, 3)})


@pytest.mark.parametrize(
    ("build", "kernel"),
    [
        (lambda b, x: b.resize(x, [12, 12], axes=[2, 3], mode="nearest", coordinates="asymmetric"), "Interp"),
        (lambda b, x: b.resize(x, [9, 4], axes=[2, 3], mode="linear", coordinates="half_pixel"), "Interp"),
        (lambda b, x: b.layer_norm(x, noise(6), noise(6), axes=[3], epsilon=1e-5), "LayerNorm"),
        (lambda b, x: b.prelu(x, noise(8, 1, 1)), "PReLU"),
        (lambda b, x: b.lstm(b.squeeze(x, axes=[0]), noise(12, 6), noise(12, 3)), "LSTM"),
        (lambda b, x: b.gru(b.squeeze(x, axes=[0]), noise(9, 6), noise(9, 3)), "RNNSequenceGRU"),
        (lambda b, x: conv(b, x, noise(1, 8, 3, 3)), "ConvolutionDepthwise"),
    ],
)
def test_native_kernel_is_used(path, build, kernel):
    assert kernel in written(path, build, IMAGE)
