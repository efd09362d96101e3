"""What quantising costs is a figure, and refuses a file only when it has ruined it."""

import numpy as np
import pytest
from support import TARGETS, Onnx, noise, run_file
from verification.models import classifier, result_of, weights

import nnferry


def convert(folder, model, target="tflite", **options):
    return result_of(nnferry.convert, model.save(folder / "m.onnx"), folder / f"m.{target}", verify=True, **options)


def test_the_loss_is_the_mean_over_all_samples_on_the_runtime(tmp_path):
    samples = noise(60, 1, 64)
    (check,) = convert(tmp_path, classifier(200, gain=40), quantize="int8", calibration={"x": samples}).outputs
    pairs = [[run_file(tmp_path / name, {"x": x})["y"] for name in ("m.tflite", "m.onnx")] for x in samples]
    losses = [np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs]
    assert (check.error, check.worst) == pytest.approx((np.mean(losses), max(losses)), rel=1e-3)
    assert check.passed and check.worst > check.tolerance, "one bad sample does not refuse the file"


def test_a_ruined_file_is_refused_with_the_cause_and_a_remedy(tmp_path):
    options = {"quantize": "int8", "calibration": {"x": noise(4, 1, 64) / 100}, "data": {"x": noise(8, 1, 64)}}
    result = convert(tmp_path, classifier(gain=5), **options)
    assert result.status == "failed" and "no fault was found, but quantising loses too much" in result.reason
    assert "--keep-float" in result.reason and not (tmp_path / "m.tflite").exists()
    assert convert(tmp_path, classifier(gain=5), **options, tolerance=2).status == "verified"


def test_a_tolerance_for_the_loss_does_not_excuse_a_fault_beyond_it(verify):
    swapped = weights(128, 10)[:, ::-1]
    result = verify(classifier(), classifier(last=swapped), "mnn", {"quantize": "w4"}, tolerance=0.3)
    assert result.status == "failed" and "even without its rounding" in result.reason


def two_convolutions():
    m = Onnx()
    x = m.Relu(m.Conv(m.input("x", noise(1, 3, 16, 16)), weights(16, 3, 3, 3)))
    return m.output(m.Conv(x, weights(16, 16, 3, 3), outputs=["y"]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("integer_io", [False, True])
def test_a_file_is_verified_in_the_range_that_it_was_calibrated_for(verify, target, integer_io):
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 1, 3, 16, 16))
    options = {"quantize": "int8", "calibration": {"x": pixels}, "integer_io": integer_io}
    result = verify(two_convolutions(), target=target, convert_options=options)
    assert result.status == "verified" and 0 < result.outputs[0].error < 0.03


def test_an_integer_input_of_no_known_scale_is_another_model(verify):
    def model(dtype):
        m = Onnx()
        return m.output(m.Cast(m.input("x", noise(4).astype(dtype)), to=1, outputs=["y"]))

    with pytest.raises(nnferry.VerificationError, match=r"input x is int8\[4\], but float32"):
        verify(model(np.float32), model(np.int8))


@pytest.mark.parametrize("mode", ["w2", "w3", "w4", "w5", "w6", "w8"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_clipped_weights_are_paired_with_the_sources(verify, mode, symmetric):
    m = Onnx()
    heavy_tailed = np.random.default_rng(0).standard_t(4, (32, 64, 3, 3)).astype(np.float32)
    m.output(m.Conv(m.input("x", noise(1, 64, 4, 4)), heavy_tailed, outputs=["y"]))
    options = {"quantize": mode, "symmetric": symmetric, "mixed_precision": False}
    result = verify(m, target="mnn", convert_options=options)
    assert (result.status, result.warnings) == ("verified", [])


@pytest.mark.parametrize("mode", ["w8", "w4"])
def test_weights_that_were_rescaled_between_layers_are_paired_or_warned_of(verify, mode):
    def model(first, second):
        m = Onnx()
        x = m.Relu(m.MatMul(m.input("x", noise(4, 64)), weights(64, 64) * first))
        x = m.Relu(m.MatMul(x, weights(64, 64, seed=1) * second / first[:, None]))
        return m.output(m.MatMul(x, weights(64, 64, seed=2) / second[:, None], outputs=["y"]))

    ones, gains = np.ones(64, np.float32), np.exp(noise(64) / 3)
    result = verify(model(ones, ones), model(2 * ones, gains), "mnn", {"quantize": mode})
    assert (result.status, result.warnings) == ("verified", [])
    result = verify(model(ones, ones), model(gains, gains[::-1]), "mnn", {"quantize": mode})
    assert result.status == "verified" and "1 of its weight tensors could not be paired" in result.warnings[0]


def test_one_layer_that_gives_boxes_and_scores_keeps_its_scores(tmp_path):
    m = Onnx()
    x = m.Relu(m.MatMul(m.input("x", noise(1, 50, 32)), weights(32, 32)))
    m.output(m.MatMul(x, weights(32, 24) * np.float32([200] * 4 + [0.3] * 20), outputs=["y"]))
    assert convert(tmp_path, m, quantize="int8", calibration={"x": noise(8, 1, 50, 32)}).status == "verified"
    got, want = (run_file(tmp_path / name, m.feeds)["y"][..., 4:] for name in ("m.tflite", "m.onnx"))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def test_detections_are_matched_in_any_order_and_number(tmp_path):
    m = Onnx()
    x = m.input("x", noise(1, 16, 20, 20))
    centres = m.Transpose(m.Reshape(m.Sigmoid(m.Conv(x, 3 * weights(2, 16, 1, 1))), [1, 2, 400]), perm=[0, 2, 1])
    boxes = m.Concat(m.Mul(centres, 320.0), np.full((1, 400, 2), 20, np.float32), axis=2)
    scores = m.Reshape(m.Sigmoid(m.Conv(x, weights(1, 16, 1, 1))), [1, 1, 400])
    kept = m.NonMaxSuppression(boxes, scores, [400], [0.5], [0.7], center_point_box=1)
    m.output(m.Gather(m.Squeeze(boxes, [0]), m.Gather(kept, 2, axis=1), outputs=["y"]))
    result = convert(tmp_path, m, quantize="int8", calibration={"x": noise(8, 1, 16, 20, 20)})
    assert result.status == "verified" and 0.9 < result.outputs[0].measures.matched_rows < 1


@pytest.mark.parametrize("target", TARGETS)
def test_a_recurrent_layers_weights_are_paired(verify, target):
    def model(shift):
        m = Onnx()
        layer = noise(1, 256, 64) / 8, np.roll(noise(1, 256, 64, seed=1) / 8, shift, 1)
        return m.output(m.LSTM(m.input("x", noise(8, 1, 64)), *layer, hidden_size=64, outputs=["y"]))

    options = {"target": target, "convert_options": {"quantize": "w8"}}
    assert (verify(model(0), **options).status, verify(model(0), model(1), **options).status) == ("verified", "failed")


@pytest.mark.parametrize("mode", ["int8", "w4"])
def test_a_few_logits_among_masked_ones_are_judged(verify, mode):
    def model(gain):
        m = Onnx()
        logits = m.MatMul(m.input("x", noise(1, 32)), gain * weights(32, 10))
        return m.output(m.Add(logits, [0.0] * 3 + [-1e4] * 7, outputs=["y"]))

    options = {"quantize": mode, "calibration": {"x": noise(8, 1, 32)}}
    assert verify(model(1), model(1.5), "mnn", options).status == "failed"
