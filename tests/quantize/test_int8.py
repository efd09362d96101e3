import numpy as np
import pytest
from quantize.quantized_models import (
    Converted,
    conv,
    litert_operators,
    mnn_convolutions,
    model_of,
    relative_error,
    small_cnn,
)
from support import TARGETS, noise, run_file


def test_a_tflite_file_is_integer_from_end_to_end(tmp_path):
    done = Converted(model_of(small_cnn), tmp_path, "tflite", quantize="int8")
    operators = litert_operators(done.path)
    names = [name for name, *_ in operators]
    assert names.count("QUANTIZE") == names.count("DEQUANTIZE") == 1
    layers = [(inputs, outputs) for name, inputs, outputs in operators if "CONV" in name or name == "FULLY_CONNECTED"]
    assert len(layers) == 4
    for inputs, outputs in layers:
        assert [tensor["dtype"] for tensor in (*inputs, *outputs)] == [np.int8, np.int8, np.int32, np.int8]
    assert done.error() < 0.03 and done.share < 0.3 and done.cost.integer_layers == 4


def test_an_mnn_file_holds_integer_convolutions_and_runs_them(tmp_path):
    done = Converted(model_of(small_cnn), tmp_path, "mnn", quantize="int8")
    layers = mnn_convolutions(done.path)
    assert len(layers) == 4
    for table, source, result in layers:
        assert table.weight is None and table.quanParameter.aMaxOrBits == 8
        assert source.type == result.type == "DT_INT8"
    steps = run_file(done.path, done.model.feeds)["y"] / layers[-1][2].scale
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)  # only an integer kernel lands on the grid
    assert done.error() < 0.03 and done.error_in_low_memory() < 0.03 and done.share < 0.3


def pool(m, op, x):
    return m.node(op, x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


LINKS = {
    "max pool": lambda m, x, y: pool(m, "MaxPool", y),
    "pools in a row": lambda m, x, y: pool(m, "MaxPool", pool(m, "MaxPool", pool(m, "MaxPool", y))),
    "average pool": lambda m, x, y: pool(m, "AveragePool", y),
    "residual": lambda m, x, y: m.Relu(m.Add(y, x)),
    "difference": lambda m, x, y: m.Sub(y, x),
    "product": lambda m, x, y: m.Mul(y, x),
    "silu": lambda m, x, y: m.Mul(y, m.Sigmoid(y)),
    "tanh": lambda m, x, y: m.Tanh(y),
    "scaled hard swish": lambda m, x, y: m.Add(m.Mul(m.HardSwish(y), 0.7), -0.3),
    "leaky": lambda m, x, y: m.LeakyRelu(y, alpha=0.1),
    "excitation": lambda m, x, y: m.Mul(y, m.Sigmoid(conv(m, m.GlobalAveragePool(y), 16, 16, 1))),
    "concat": lambda m, x, y: m.Concat(m.Slice(y, [3], [8], [1]), m.Relu(conv(m, x, 11, 16)), axis=1),
    "pad": lambda m, x, y: m.MaxPool(m.Pad(y, [0, 0, 1, 2, 0, 0, 2, 1]), kernel_shape=[2, 2]),
    "transpose": lambda m, x, y: m.Transpose(y, perm=[0, 1, 3, 2]),
    "grouped": lambda m, x, y: conv(m, y, 16, 16, group=2),
    "transposed": lambda m, x, y: m.ConvTranspose(y, noise(16, 16, 3, 3) / 8, noise(16), strides=[2, 2]),
    "nearest": lambda m, x, y: m.Resize(y, None, [1.0, 1, 2, 2]),
    "bilinear": lambda m, x, y: m.Resize(y, None, [1.0, 1, 2, 2], mode="linear"),
}


def linked(name, batch):
    def build(m, x):
        return conv(m, LINKS[name](m, x, conv(m, x, 16, 16)), 8, 16, seed=1)

    return model_of(build, (2, 16, 9, 9), [batch, 16, 9, 9])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("link", LINKS)
def test_what_links_two_layers(tmp_path, link, target):
    done = Converted(linked(link, "N"), tmp_path, target, quantize="int8")
    assert done.error() < 0.04
    assert done.error() == pytest.approx(done.cost.error, rel=0.15)
    if target == "tflite" and link != "average pool":  # its padding takes float steps
        assert [name for name, *_ in litert_operators(done.path)].count("DEQUANTIZE") == 1


def detector(m, x):
    boxes, scores = (m.Sigmoid(conv(m, x, 4, 64, seed=seed)) for seed in (1, 2))
    return m.Concat(m.Mul(boxes, 320.0), scores, axis=1, name="join")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_read", [False, True])
def test_boxes_beside_scores_stay_float(tmp_path, target, is_read):
    identity = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)
    model = model_of(lambda m, x: m.Conv(detector(m, x), identity) if is_read else detector(m, x))
    done = Converted(model, tmp_path, target, quantize="int8")
    assert relative_error(run_file(done.path, model.feeds)["y"][:, 4:], done.want[:, 4:]) < 0.01
    (warning,) = done.cost.warnings
    assert "join" in warning and "stays float" in warning


@pytest.mark.parametrize("target", TARGETS)
def test_integer_inputs_and_outputs(tmp_path, target):
    done = Converted(model_of(small_cnn), tmp_path, target, quantize="int8", integer_io=True, verify=target == "tflite")
    source, result = done.cost.scales["x"], done.cost.scales["y"]
    x = np.rint(done.model.feeds["x"] / source.scale + source.zero_point).clip(-128, 127).astype(np.int8)
    y = run_file(done.path, {"x": x})["y"]
    assert y.dtype.kind == "i"
    assert relative_error((y.astype(float) - result.zero_point) * result.scale, done.want) < 0.03
    assert [item.dtype for item in (*done.report.inputs, *done.report.outputs)] == ["int8", "int8"]
    if target == "tflite":
        operators = litert_operators(done.path)
        assert done.report.verified and not any("QUANTIZE" in name for name, *_ in operators)
        assert operators[0][1][0]["quantization"] == (source.scale, source.zero_point)
        assert operators[-1][2][0]["quantization"] == (result.scale, result.zero_point)


def test_an_output_that_needs_two_scales_stays_float(tmp_path):
    done = Converted(model_of(detector), tmp_path, "tflite", quantize="int8", integer_io=True)
    assert list(done.cost.scales) == ["x"] and any("y stays float32" in text for text in done.cost.warnings)


def test_percentile_ranges_ignore_an_outlier(tmp_path):
    samples = [{"x": noise(1, 64, 9, 9, seed=seed)} for seed in range(8)]
    samples[3]["x"][0, 0, 0, 0] = 500
    model = model_of(lambda m, x: conv(m, x, 8, 64, 1))
    minmax, percentile = (
        Converted(model, tmp_path, "tflite", quantize="int8", calibration=samples, ranges=method).error()
        for method in ("minmax", "percentile")
    )
    assert percentile < minmax / 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("group", [1, 64])
def test_a_large_bias_beside_tiny_weights(tmp_path, target, group):
    weight = (
        noise(64, 64 // group, 3, 3) * np.where(np.arange(64) % 2, 1e-9, 0.05).astype(np.float32)[:, None, None, None]
    )
    done = Converted(
        model_of(lambda m, x: m.Conv(x, weight, noise(64), group=group)), tmp_path, target, quantize="int8"
    )
    assert done.error() < 0.02 and not done.target.notes


@pytest.mark.parametrize("target", TARGETS)
def test_masks_of_infinity_stay_float(tmp_path, target):
    mask = np.where(np.arange(9) < 5, 0, -np.inf).astype(np.float32)
    model = model_of(lambda m, x: conv(m, m.Softmax(m.Add(conv(m, x, 16, 64), mask)), 8, 16))
    assert Converted(model, tmp_path, target, quantize="int8").error() < 0.03


def test_the_gpu_profile_takes_int8(tmp_path):
    assert Converted(model_of(small_cnn), tmp_path, "tflite", quantize="int8", profile="gpu").error() < 0.03


@pytest.mark.parametrize("target", TARGETS)
def test_layers_in_a_branch_get_weights_only_and_say_so(tmp_path, target):
    def build(m, x):
        then, otherwise = m.subgraph(), m.subgraph()
        then.output(conv(then, x, 64, 64))
        otherwise.output(otherwise.Relu(x))
        is_bright = m.Greater(m.ReduceMax(x, keepdims=0), 0.0)
        return conv(m, m.If(is_bright, then_branch=then, else_branch=otherwise), 64, 64, seed=1)

    done = Converted(model_of(build), tmp_path, target, quantize="int8")
    assert done.error() < 0.03 and done.share < 0.3 and done.cost.integer_layers == 1
    assert any("branches and loops" in text for text in done.cost.warnings)
