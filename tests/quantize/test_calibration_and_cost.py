import json

import numpy as np
import pytest
from PIL import Image
from quantize.quantized_models import Converted, conv, mnn_convolutions, model_of, small_cnn
from support import TARGETS, noise

import nnferry
from nnferry.cli import main

SAMPLES = noise(3, 1, 3, 8, 8)


@pytest.fixture
def convert(tmp_path):
    source = model_of(lambda m, x: conv(m, x, 8, 3), (1, 3, 8, 8)).save(tmp_path / "source.onnx")

    def run(calibration, **options):
        path = tmp_path / "model.tflite"
        report = nnferry.convert(source, path, quantize="int8", calibration=calibration, integer_io=True, **options)
        return report.targets[0].compression.scales

    return run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "samples").mkdir()
    return tmp_path / "samples"


def test_every_form_of_data_gives_the_same_scales(convert, tmp_path, folder):
    def refilled():
        buffer = np.empty_like(SAMPLES[0])
        for sample in SAMPLES:
            buffer[:] = sample
            yield {"x": buffer}

    np.savez(tmp_path / "stacked.npz", x=SAMPLES)
    np.savez(tmp_path / "batch.npz", x=SAMPLES[:, 0])
    np.savez(folder / "a.npz", x=SAMPLES[0])
    np.save(folder / "b.npy", SAMPLES[1])
    np.save(folder / "c.npy", SAMPLES[2].astype(np.float64))
    want = convert(tmp_path / "stacked.npz")
    assert want["x"].scale == pytest.approx(np.ptp(SAMPLES) / 255)
    for data in (str(tmp_path / "batch.npz"), folder, refilled(), {"x": SAMPLES}):
        assert convert(data, image_mean=None, image_scale=None) == want


@pytest.mark.parametrize("layout", [None, "nhwc"])
def test_images_are_resized_and_normalized(convert, folder, layout):
    Image.new("RGB", (20, 10), (255, 100, 0)).save(folder / "orange.png")
    options = {"image_mean": [55, 100, 100], "image_scale": [0.01, 1, 0.001], "io_layout": layout}
    grid = convert(folder, **options, verify=True)["x"]
    assert grid.scale == pytest.approx(2.1 / 255) and grid.zero_point == -116


def spoiled(value):
    samples = SAMPLES.copy()
    samples[2, 0, 1, 2, 3] = value
    return samples


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({}, "is empty"),
        ({"x": SAMPLES[:0]}, "is empty"),
        ({"image": SAMPLES}, "no array for input x; it holds image"),
        ({"x": SAMPLES[..., :5]}, r"sample 0 .* its array is \[1, 3, 8, 5\]"),
        ({"x": SAMPLES, "z": SAMPLES[:2]}, "same number of samples"),
        ({"x": spoiled(np.nan)}, "sample 2 .* not finite"),
        ({"x": spoiled(np.inf)}, "sample 2 .* not finite"),
        ({"x": SAMPLES.astype(str)}, "cannot hold"),
    ],
)
def test_bad_data_is_refused_by_name(convert, tmp_path, arrays, words):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(nnferry.Error, match=words) as caught:
        convert(tmp_path / "data.npz")
    assert "data.npz" in str(caught.value) and not (tmp_path / "model.tflite").exists()


def test_bad_files_are_refused_by_name(convert, tmp_path, folder):
    for data, words in ((tmp_path / "absent.npz", "absent.npz"), (folder, "is empty"), ([SAMPLES[0]], "sample 0")):
        with pytest.raises(nnferry.Error, match=words):
            convert(data)
    with pytest.raises(nnferry.UsageError, match="folder of images"):
        convert({"x": SAMPLES}, image_mean=128)
    for name in ("z.npy", "y.png"):
        (folder / name).write_bytes(b"not what it says")
        with pytest.raises(nnferry.Error, match=name):
            convert(folder)


def fragile(m, x):
    """One weight in each row of the middle layer dwarfs the others, and meets a channel that is always zero."""
    first, middle = noise(64, 64, 1, 1) / 8, noise(64, 64, 1, 1, seed=1) / 8
    first[0], middle[:, 0] = 0, 30
    x = m.Conv(m.Conv(x, first, name="stem/conv"), middle, name="middle/conv")
    return conv(m, m.Relu(x), 16, 64, name="head/conv")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", ["w8", "int8"])
def test_max_error_keeps_the_worst_layer_float(tmp_path, target, mode):
    options = {"quantize": mode, "mixed_precision": False}
    plain = Converted(model_of(fragile), tmp_path, target, **options)
    assert plain.error() > 0.05 and plain.cost.layers[0].name.startswith("middle/conv")
    limited = Converted(model_of(fragile), tmp_path, target, **options, max_error=0.04)
    assert limited.error() < 0.04 and limited.cost.error < 0.04
    assert [name.split()[0] for name in limited.cost.kept_for_error] == ["middle/conv"]


def test_keep_float_takes_patterns_and_refuses_one_that_finds_nothing(tmp_path):
    done = Converted(model_of(fragile), tmp_path, "mnn", quantize="int8", keep_float=["mid*", "head/conv"])
    assert [table.weight is None for table, *_ in mnn_convolutions(done.path)] == [True, False, False]
    assert done.error() < 0.03 and len(done.cost.kept_float) == 2
    with pytest.raises(nnferry.Error, match="did you mean middle/conv"):
        Converted(model_of(fragile), tmp_path, "mnn", quantize="w8", keep_float="midle/conv")


def test_the_command_verifies_and_says_what_it_cost(tmp_path, capsys):
    source = model_of(small_cnn).save(tmp_path / "source.onnx")
    np.savez(tmp_path / "data.npz", x=50 * noise(2, 1, 64, 9, 9))  # far from what verification would make up
    command = ["convert", str(source), "-o", str(tmp_path / "model.mnn"), "--quantize", "int8", "--keep-float", "head"]
    command += ["--calibration", str(tmp_path / "data.npz")]
    assert main(command) == 0
    text = capsys.readouterr().out
    for words in ("of the source's size", "output error", "layers that lose most", "kept float", "verified on MNN"):
        assert words in text
    assert main([*command, "--json", "--no-verify"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["targets"][0]["compression"]["errors"]["y"] < 0.1


def test_a_file_that_quantizing_broke_is_not_written(tmp_path):
    options = {"quantize": "w8", "mixed_precision": False, "symmetric": True, "verify": True}
    with pytest.raises(nnferry.VerificationError, match="--max-error"):
        Converted(model_of(fragile), tmp_path, "mnn", **options)
    assert not (tmp_path / "model.mnn").exists()
    assert Converted(model_of(fragile), tmp_path, "mnn", **options, max_error=0.05).report.verified


def test_classes_and_counts_may_move_a_little(tmp_path):
    def build(m, x):
        scores = conv(m, x, 16, 64)
        m.output(m.NonZero(m.Greater(scores, 0.0)))
        return m.ArgMax(scores, axis=1)

    done = Converted(model_of(build), tmp_path, "tflite", quantize="w4", verify=True)
    found, classes = done.target.verification.outputs
    assert found.passed is None and classes.passed and 0 < classes.error < 0.5
