"""Verification from end to end, on the real runtimes in child processes."""

import numpy as np
import pytest
from support import TARGETS, Onnx, noise, single_op, uninstall

import nnferry
from nnferry.formats.tflite.schema import SCHEMA as TFLITE
from nnferry.verification import reference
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


@pytest.fixture
def verify(tmp_path):
    """Verify the conversion of one model against another (by default the same), and give the result."""

    def run(source, converted=None, target="onnx", convert_options=None, **options):
        path = tmp_path / f"out.{target}"
        nnferry.convert((converted or source).save(tmp_path / "copy.onnx"), path, **(convert_options or {}))
        try:
            report = nnferry.verify(source.save(tmp_path / "source.onnx"), path, **options)
        except nnferry.VerificationError as error:
            if error.report is None:
                raise
            report = error.report
            assert report.targets[0].verification.status == "failed"
        return report.targets[0].verification

    return run


def test_a_right_file_passes_at_two_sizes_on_every_target(tmp_path):
    source = network(shape=["N", 3, "H", "W"]).save(tmp_path / "m.onnx")
    report = nnferry.convert(source, [tmp_path / f"out.{target}" for target in TARGETS], verify=True)
    assert report.verified
    for target, runtime in zip(report.targets, ("MNN", "LiteRT", "ONNX Runtime"), strict=True):
        result = target.verification
        assert (result.runtime, result.reference, result.warnings) == (runtime, "ONNX Runtime", [])
        assert result.samples == [{"x": (1, 3, 64, 96)}, {"x": (2, 3, 96, 64)}]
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

    assert "shape [1, 1], expected [2, 1] (with x [2, 4])" in verify(model([1]), model([0, 1])).reason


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


@pytest.mark.parametrize(("sign", "status"), [(1, "verified"), (-1, "failed")])
def test_a_compressed_file_gets_a_wider_tolerance(verify, sign, status):
    def model(weights):
        m = Onnx()
        return m.output(m.MatMul(m.input("x", noise(4, 64)), weights(m), outputs=["y"]))

    steps = np.int8(sign * np.round(noise(64, 64) * 20))
    result = verify(model(lambda m: noise(64, 64)), model(lambda m: m.DequantizeLinear(steps, 0.05)))
    assert result.status == status and result.outputs[0].tolerance == 0.1 and result.outputs[0].error > 1e-3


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


def test_references_that_disagree_are_a_warning(verify, monkeypatch):
    run = reference.SourceRuntime.run
    monkeypatch.setattr(reference.SourceRuntime, "run", lambda *call: {"y": run(*call)["y"] + 1000})
    result = verify(network())
    assert result.status == "verified" and "disagree about y" in result.warnings[0]
