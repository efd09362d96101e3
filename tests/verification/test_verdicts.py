"""Verification from end to end, on the real runtimes in child processes."""

import re

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite
from support import TARGETS, Onnx, noise, single_op, uninstall
from verification.models import result_of, weights

import nnferry
from nnferry.formats.tflite.reader.state import Variables
from nnferry.formats.tflite.schema import SCHEMA as TFLITE
from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_writer import encode


def network(middle=1, shape=(1, 3, 8, 8), norm=True, names=("x", "y")):
    """Three convolutions. `middle` scales the second one's weights."""
    m = Onnx()
    x = m.input(names[0], noise(1, 3, 8, 8), shape)
    x = m.Relu(m.Conv(x, noise(8, 3, 3, 3), pads=[1] * 4, outputs=["conv1"]), outputs=["relu1"])
    x = m.Conv(x, middle * noise(8, 8, 3, 3), pads=[1] * 4, outputs=["conv2"], name="second")
    if norm:
        x = m.BatchNormalization(x, noise(8), noise(8, seed=1), noise(8, seed=2), noise(8) ** 2 + 1, outputs=["norm2"])
        x = m.Relu(x, outputs=["relu2"])
    return m.output(m.Conv(x, noise(4, 8, 3, 3), outputs=[names[1]]))


def test_a_right_file_passes_at_two_sizes_on_every_target(tmp_path):
    source = network(shape=["N", 3, "H", "W"]).save(tmp_path / "m.onnx")
    report = nnferry.convert(source, [tmp_path / f"out.{target}" for target in TARGETS], verify=True)
    assert report.verified
    for target, runtime in zip(report.targets, ("MNN", "LiteRT", "ONNX Runtime"), strict=True):
        result = target.verification
        assert (result.runtime, result.reference, result.warnings) == (runtime, "ONNX Runtime", [])
        assert result.samples == [{"x": (1, 3, 64, 96)}, {"x": (3, 3, 96, 64)}]
        assert result.outputs[0].error < 1e-3


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fused", [False, True])
def test_the_faulty_convolution_is_named(verify, target, fused):
    result = verify(network(norm=fused), network(-1, norm=fused), target)
    assert result.status == "failed" and "output y" in result.reason
    named = [layer.name for layer in (*result.divergence.fused, result.divergence.layer)]
    assert named[0] == "conv2" and set(named) <= {"conv2", "norm2", "relu2"}
    assert "conv2 (node second" in str(result.divergence)
    assert result.divergence.layer.shape == (1, 8, 8, 8) and result.divergence.layer.error > 0.1


def test_a_fault_of_one_percent_fails(verify):
    assert verify(network(norm=False), network(1.01, norm=False), "mnn").status == "failed"


def test_winograd_rounding_is_told_from_a_fault(verify):
    m = Onnx()
    x = m.input("x", noise(1, 32, 48, 48))
    for seed in range(2):
        x = m.Tanh(m.Conv(x, noise(32, 32, 3, 3, seed=seed) / 4, pads=[1] * 4))
    result = verify(m.output(x), target="mnn")
    (check,) = result.outputs
    assert result.status == "verified" and check.error > 1e-3 and "fast convolution" in check.remark


def test_a_model_that_amplifies_rounding_passes_with_a_remark(verify):
    def model(nudge):
        m = Onnx()
        return m.output(m.Floor(m.Mul(m.input("x", noise(20000)), 100 + nudge), outputs=["y"]))

    assert "rounding alone" in verify(model(0.0), model(1e-3)).outputs[0].remark
    assert verify(model(0.0), model(1.0)).status == "failed"


def test_wrong_scores_do_not_hide_beside_large_boxes(verify):
    def detector(gain):
        m = Onnx()
        x = m.input("x", noise(1, 4, 8), ["N", 4, 8])
        scores = m.Sigmoid(m.Mul(x, gain), outputs=["scores"])
        return m.output(m.Flatten(m.Concat(m.Mul(x, 640.0), scores, axis=1), outputs=["y"]))

    assert verify(detector(1.0)).status == "verified"
    result = verify(detector(1.0), detector(0.5))
    assert result.status == "failed" and "diverges" in str(result.divergence)
    assert result.divergence.layer.name in ("Mul_0_out0", "scores")


def test_a_fault_that_shows_only_at_the_second_size_fails(verify):
    def model(axes):
        m = Onnx()
        return m.output(m.ReduceSum(m.input("x", noise(1, 4), ["N", 4]), axes, outputs=["y"]))

    assert "shape [1, 1], expected [3, 1] (with x [3, 4])" in verify(model([1]), model([0, 1])).reason


def test_layer_errors_are_given_for_a_right_file_too(verify):
    result = verify(network(), target="tflite", layers=True)
    errors = {layer.name: layer.error for layer in result.layers if layer.target_name}
    assert result.status == "verified" and len(errors) == 3 and max(errors.values()) < 1e-4
    assert [layer.name for layer in result.layers] == ["conv1", "relu1", "conv2", "norm2", "relu2", "y"]


def test_another_converters_names_and_layout_are_allowed_for(verify):
    foreign = network(-1, names=("input_1", "Identity"))
    result = verify(network(), foreign, "tflite", {"io_layout": "nhwc"})
    assert "conv2" in str(result.divergence)
    assert "x as input_1" in result.warnings[0] and "channels-last" in result.warnings[2]


def test_a_signature_pairs_tensors_that_are_in_another_order(tmp_path):
    def model(names):
        m = Onnx()
        for name in names:
            m.input(name, noise(4))
        return m.output(m.Sub("a", "b", outputs=["y"]))

    path = tmp_path / "foreign.tflite"
    nnferry.convert(model("ba").save(tmp_path / "swapped.onnx"), path)
    tree = to_tree(read_root(TFLITE, path.read_bytes()))
    for tensor in tree["subgraphs"][0]["tensors"]:
        tensor["name"] = f"serving_default_{tensor['name']}:0"
    path.write_bytes(encode(TFLITE, tree).to_bytes())
    report = nnferry.verify(model("ab").save(tmp_path / "source.onnx"), path)
    assert report.verified and report.targets[0].verification.warnings == []


def test_the_cuts_and_pins_of_an_existing_file_are_worked_out(verify):
    options = {"inputs": {"relu1": (3, 8, 5, 6)}, "outputs": ["relu2"]}
    result = verify(network(shape=["N", 3, "H", "W"]), target="mnn", convert_options=options)
    assert (result.status, result.reference) == ("verified", "ONNX Runtime")
    assert result.samples[0] == {"relu1": (3, 8, 5, 6)} and result.outputs[0].name == "relu2"


def test_a_file_of_another_model_is_told_apart(verify):
    with pytest.raises(nnferry.VerificationError, match=r"input x is float32\[7\], but float32\[1, 3, 8, 8\]"):
        verify(network(), single_op("Relu", noise(7)))


def test_given_data_is_used(verify, tmp_path):
    def model(limit):
        return single_op("Min", noise(4), constants=[limit], outputs=["y"])

    np.savez(tmp_path / "data.npz", x0=[1, 20, 3, 4])
    assert verify(model(100.0), model(10.0), data=tmp_path / "data.npz").status == "failed"


def test_random_outputs_are_named_and_the_others_compared(verify):
    m = Onnx()
    x = m.input("x", noise(4, 4))
    result = verify(m.output(m.Add(x, m.RandomUniformLike(x), outputs=["noisy"]), m.Neg(x, outputs=["plain"])))
    assert result.status == "verified"
    assert [(check.name, check.passed) for check in result.outputs] == [("noisy", None), ("plain", True)]
    assert result.warnings == ["noisy cannot be compared: it depends on random numbers"]


def test_saturated_outputs_are_warned_of(verify):
    m = Onnx()
    result = verify(m.output(m.Sigmoid(m.Add(m.input("x", noise(9)), 50.0), outputs=["y"])))
    assert "the inputs saturate y" in result.warnings[0]


@pytest.mark.parametrize("missing", ["mnn", "onnx"])
def test_a_missing_runtime_means_not_verified(monkeypatch, tmp_path, missing):
    uninstall(monkeypatch, missing)
    report = nnferry.convert(network().save(tmp_path / "m.onnx"), tmp_path / "m.mnn", verify=True)
    result = report.targets[0].verification
    assert result.status == "not verified" and not report.verified and (tmp_path / "m.mnn").exists()
    assert 'pip install "nnferry[verify]"' in result.reason


def test_the_evaluator_stands_in_when_the_source_runtime_cannot(verify):
    m = Onnx()
    result = verify(m.output(m.Acos(m.input("x", noise(5, dtype=np.float64)))), target="mnn")  # it has no such kernel
    assert (result.status, result.reference) == ("verified", "nnferry's NumPy evaluator")
    assert "ONNX Runtime cannot run the source" in result.warnings[0]


def test_a_file_that_matches_only_the_evaluator_is_not_verified(verify):
    """ONNX Runtime pads a dilated pool for too short a window."""
    pool = single_op(
        "AveragePool", noise(1, 1, 7), kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER", outputs=["y"]
    )
    result = verify(pool, target="mnn")
    assert result.status == "not verified"
    assert re.search(
        r"disagree about y.*against ONNX Runtime, shape .*; against nnferry's NumPy evaluator, \d", result.reason
    )


def test_an_input_too_large_to_make_up_is_said_so(tmp_path):
    m = Onnx()
    m.output(m.Relu(m.input("x", noise(1, 1), [1 << 18, 1 << 17])))
    result = result_of(nnferry.convert, m.save(tmp_path / "m.onnx"), tmp_path / "m.tflite", verify=True)
    assert result.status == "not verified" and "too large to make up" in result.reason


@pytest.mark.parametrize("fill", [-1e4, -1e9, -np.inf])
def test_a_masked_logit_hides_nothing(verify, fill):
    def model(sign):
        m = Onnx()
        logits = m.MatMul(m.input("x", noise(1, 32)), sign * weights(32, 100))
        return m.output(m.Where(np.arange(100) == 0, fill, logits, outputs=["y"]))

    assert verify(model(1), model(-1), "mnn").status == "failed"


def test_a_file_that_ignores_its_pixels_fails(verify):
    def model(gain):
        m = Onnx()
        x = m.Div(m.Sub(m.Mul(m.input("x", noise(1, 3, 96, 96)), gain), 123.0), 58.0)
        return m.output(m.GlobalAveragePool(m.Relu(m.Conv(x, weights(16, 3, 3, 3))), outputs=["y"]))

    assert verify(model(1.0)).warnings == []
    assert verify(model(1.0), model(0.0)).status == "failed"


def test_an_input_that_changes_nothing_is_named(verify):
    m = Onnx()
    m.output(m.Add(m.input("x", noise(8)), m.Mul(m.input("idle", noise(8)), 1e-12)))
    (warning,) = verify(m).warnings
    assert "no values of idle were found" in warning


def branching(threshold, gain, steer):
    m = Onnx()
    x, then, otherwise = m.input("x", noise(1, 32)), m.subgraph(), m.subgraph()
    level = m.input("n", np.array(0)) if steer == "count" else m.ReduceMax(x, keepdims=0)
    sides = {"then_branch": then.output(then.Mul(x, gain)), "else_branch": otherwise.output(otherwise.Relu(x))}
    return m.output(m.If(m.Greater(level, threshold), **sides, name="choice", outputs=["y"]))


@pytest.mark.parametrize(("steer", "threshold"), [("signal", 2.0), ("signal", 200.0), ("count", 500)])
def test_a_fault_in_a_branch_that_noise_does_not_take_is_found(verify, steer, threshold):
    assert verify(branching(threshold, 2.0, steer)).warnings == []
    assert verify(branching(threshold, 2.0, steer), branching(threshold, -5.0, steer)).status == "failed"


def test_a_branch_for_a_single_step_is_taken(verify):
    def model(gain):
        m = Onnx()
        x, then, otherwise = m.input("x", noise(1, 4), [1, "L"]), m.subgraph(), m.subgraph()
        sides = {"then_branch": then.output(then.Relu(x)), "else_branch": otherwise.output(otherwise.Mul(x, gain))}
        return m.output(m.If(m.Greater(m.Gather(m.Shape(x), 1), 1), **sides, outputs=["y"]))

    assert verify(model(2.0), model(3.0)).status == "failed"


def test_a_branch_that_nothing_takes_is_named(verify):
    (warning,) = verify(branching(1e9, 2.0, "signal")).warnings
    assert "the then-branch of choice" in warning


def test_a_stateful_source_is_checked_on_its_runtime_over_many_steps(tmp_path, monkeypatch):
    m = Lite()
    layer = noise(4, 3) / 2, noise(4, 4) / 2, noise(4), m.variable(1, 4, name="h")
    m.output(m.op("RNN", m.input(noise(1, 3), "x"), *layer, options=("RNN", {"fused_activation_function": "TANH"})))
    (source := tmp_path / "source.tflite").write_bytes(m.to_bytes())

    def result(**options):
        return result_of(nnferry.convert, source, tmp_path / "m.mnn", verify=True, **options)

    assert (result().status, result().reference, len(result().samples)) == ("verified", "LiteRT", 12)
    assert result(data={"x": noise(5, 1, 3)}).measured_on == "5 samples"
    close = Variables.close
    monkeypatch.setattr(Variables, "close", lambda self, final: close(self, {}))  # a reader that forgets the state
    assert result().status == "failed"
