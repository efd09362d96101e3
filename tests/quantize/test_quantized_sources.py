import numpy as np
import pytest
from quantize.quantized_models import Converted, litert_operators, mnn_convolutions, model_of, relative_error, small_cnn
from support import noise, run_file

import nnferry

INPUT, MIDDLE, OUTPUT = np.float32([0.031, 0.0173, 0.0419])
SCALES = np.linspace(0.0005, 0.001, 16, dtype=np.float32)
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (16, 16, 3, 3), dtype=np.int8)
BIAS = np.arange(-8000, 8000, 1000, dtype=np.int32)


def rounded(m, x, scale, zero):
    return m.DequantizeLinear(m.QuantizeLinear(x, scale, zero), scale, zero)


def qdq_conv(m, x, scale):
    weight = m.DequantizeLinear(WEIGHTS, SCALES, np.zeros(16, np.int8), axis=0)
    return m.Conv(x, weight, m.DequantizeLinear(BIAS, scale * SCALES, axis=0))


def qdq(dtype):
    """The middle range starts at zero, which stands for a ReLU."""
    lowest = np.iinfo(dtype).min
    center = dtype(lowest + 125)

    def build(m, x):
        x = rounded(m, qdq_conv(m, rounded(m, x, INPUT, center), INPUT), MIDDLE, dtype(lowest))
        return rounded(m, qdq_conv(m, x, MIDDLE), OUTPUT, center)

    return model_of(build, (1, 16, 9, 9))


def steps_off(done):
    return np.abs(run_file(done.path, done.model.feeds)["y"] - done.want).max() / OUTPUT


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qdq_scales_and_integers_arrive_unchanged_in_tflite(tmp_path, dtype):
    done = Converted(qdq(dtype), tmp_path, "tflite")
    layers = [(*inputs, *outputs) for name, inputs, outputs in litert_operators(done.path) if name == "CONV_2D"]
    grids = [(INPUT, -3), (MIDDLE, -128), (OUTPUT, -3)]
    assert [(x["quantization"], y["quantization"]) for x, _, _, y in layers] == [tuple(grids[:2]), tuple(grids[1:])]
    for _, weight, bias, _ in layers:
        np.testing.assert_array_equal(weight["quantization_parameters"]["scales"], SCALES)
        np.testing.assert_array_equal(weight["read"](), WEIGHTS.transpose(0, 2, 3, 1))
        np.testing.assert_array_equal(bias["read"](), BIAS)
    assert steps_off(done) < 1.01


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_qdq_scales_and_integers_arrive_unchanged_in_mnn(tmp_path, dtype):
    done = Converted(qdq(dtype), tmp_path, "mnn")
    layers = mnn_convolutions(done.path)
    assert [(x.scale, y.scale, y.zero) for _, x, y in layers] == [(INPUT, MIDDLE, -128), (MIDDLE, OUTPUT, -3)]
    for table, *_ in layers:
        np.testing.assert_array_equal(table.quanParameter.alpha, SCALES)
        places = np.asarray(table.quanParameter.buffer)[-WEIGHTS.size :].view(np.uint8)
        np.testing.assert_array_equal(places.astype(int) - 128, WEIGHTS.ravel())
    assert steps_off(done) < 1.01


@pytest.mark.parametrize("target", ["mnn", "tflite"])
@pytest.mark.parametrize("group", [1, 16])
def test_qlinear_operators_with_asymmetric_weights(tmp_path, target, group):
    weights, zero = WEIGHTS[:, : 16 // group].view(np.uint8), np.uint8(120)

    def build(m, x):
        x = m.MaxPool(m.QuantizeLinear(x, INPUT, zero), kernel_shape=[2, 2])
        x = m.QLinearConv(x, INPUT, zero, weights, SCALES[0], np.uint8(101), OUTPUT, zero, BIAS, group=group)
        return m.DequantizeLinear(m.Transpose(x, perm=[0, 1, 3, 2]), OUTPUT, zero)

    done = Converted(model_of(build, (1, 16, 9, 9)), tmp_path, target)
    assert steps_off(done) < 1.01
    if target == "tflite":
        (weight,) = [inputs[1] for name, inputs, _ in litert_operators(done.path) if "CONV" in name]
        assert weight["quantization"] == (SCALES[0], 101)
    else:  # its depthwise kernel knows no zero point, which the summary must say
        ((table, _, result),) = mnn_convolutions(done.path)
        assert table.weight is None and (result is None) == (group > 1) == bool(done.target.notes)


@pytest.mark.parametrize("target", ["mnn", "tflite"])
def test_rounding_between_float_ops_still_clips(tmp_path, target):
    def build(m, x):
        y = rounded(m, qdq_conv(m, rounded(m, x, INPUT, np.int8(0)), INPUT), OUTPUT, np.int8(0))
        return m.Sin(rounded(m, m.Sin(y), np.float32(0.002), np.int8(-128)))

    assert Converted(model_of(build, (1, 16, 9, 9)), tmp_path, target).error() < 0.01


@pytest.mark.parametrize("target", ["mnn", "tflite"])
def test_sixteen_bit_activations_run_in_float_and_say_so(tmp_path, target):
    fine = np.float32(2e-4), np.int16(0)
    model = model_of(lambda m, x: rounded(m, qdq_conv(m, rounded(m, x, *fine), INPUT), *fine), (1, 16, 9, 9))
    done = Converted(model, tmp_path, target)
    assert done.error() < 1e-3 and any("int16 activations in float" in note for note in done.target.notes)


@pytest.mark.parametrize("target", ["mnn", "tflite"])
def test_dynamic_quantization_keeps_its_integer_weights(tmp_path, target):
    weights = np.random.default_rng(0).integers(0, 256, (256, 256), dtype=np.uint8)

    def build(m, x):
        steps, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
        return m.Mul(m.Cast(m.MatMulInteger(steps, weights, zero, np.uint8(128)), to=1), scale)

    done = Converted(model_of(build, (3, 256)), tmp_path, target)
    assert done.error() < 1e-3 and done.share < 1.15


def test_litert_multiplies_by_blocks_exactly_when_asked(tmp_path):
    model = model_of(lambda m, x: m.MatMul(x, noise(64, 256)), (3, 64))
    for approximate in (True, False):
        done = Converted(model, tmp_path, "tflite", quantize="w4", calibration=[model.feeds], approximate=approximate)
        assert any("rounds activations" in note for note in done.target.notes) == approximate
        assert (done.error() == pytest.approx(done.cost.error, rel=1e-5)) != approximate


@pytest.mark.parametrize("target", ["mnn", "tflite"])
@pytest.mark.parametrize("source", ["onnx", "mnn", "tflite"])
@pytest.mark.parametrize("mode", ["fp16", "w8", "w4", "int8"])
def test_a_quantized_file_converts_without_growing(tmp_path, mode, source, target):
    first, path = Converted(model_of(small_cnn), tmp_path, source, quantize=mode), tmp_path / f"again.{target}"
    report = nnferry.convert(first.path, path)
    assert report.targets[0].bytes < 1.3 * report.bytes
    assert relative_error(run_file(path, first.model.feeds)["y"], first.want) < 1.2 * first.error()
    if mode == "int8" and target == "tflite":
        layers = [outputs for name, _, outputs in litert_operators(path) if "CONV" in name or "FULLY" in name]
        assert [outputs[0]["dtype"] for outputs in layers] == [np.int8] * 4


def test_half_precision_weights_can_be_compressed_further(tmp_path):
    half = Converted(model_of(small_cnn), tmp_path, "tflite", quantize="fp16")
    report = nnferry.convert(half.path, tmp_path / "small.mnn", quantize="w8", verify=True)
    assert report.verified and report.targets[0].bytes < 0.62 * report.bytes


def test_integer_layers_are_not_quantized_again(tmp_path):
    done = Converted(qdq(np.int8), tmp_path, "tflite", quantize="int8", calibration=[{"x": 9 * noise(1, 16, 9, 9)}])
    assert steps_off(done) < 1.01 and any("already quantised" in note for note in done.target.notes)
