"""MNNConvert's flags."""

import json

import numpy as np
import pytest
from support import Onnx, assert_close, noise, run_file

import nnferry
from nnferry.cli import main
from nnferry.formats.mnn import json_form

FEEDS = {"x": noise(2, 64, 4, 4)}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = Onnx()
    x = model.input("x", FEEDS["x"], shape=["N", 64, "H", 4])
    model.output(model.Relu(model.Conv(x, noise(32, 64, 3, 3), noise(32)), outputs=["y"]))
    model.save(tmp_path / "m.onnx")

    def command(flags, status=0, source="-f ONNX --modelFile m.onnx --MNNModel m.mnn"):
        code = main(["mnnconvert", *source.split(), *flags.split()])
        out, err = capsys.readouterr()
        assert code == status, err
        return out + err

    return command


def _table(path, kind):
    return next(op["main"] for op in json_form.read_binary(path)["oplists"] if op["main_type"] == kind)


def test_convert_and_describe(run, tmp_path):
    assert "Converted Success!" in run("--bizCode app --keepInputFormat --optimizeLevel 2 --batch 2 --saveExternalData")
    assert (tmp_path / "m.mnn.weight").exists()
    assert_close(run_file("m.mnn", FEEDS), run_file("m.onnx", FEEDS))
    text = run("--info", source="-f MNN --modelFile m.mnn")
    assert "[ x ]: dimensionFormat: NCHW, size: [ 2,64,-1,4 ], type is float" in text
    assert "bizCode: app" in text

    run("--optimizeLevel=0 --bizCode other", source="-f MNN --modelFile m.mnn --MNNModel copy.mnn")
    assert json_form.read_binary(tmp_path / "copy.mnn")["bizCode"] == "other"
    assert_close(run_file("copy.mnn", FEEDS), run_file("m.onnx", FEEDS))


def test_static_model(run, tmp_path):
    assert "needs fixed shapes" in run("--saveStaticModel", 1)
    (tmp_path / "shapes.txt").write_text("# a comment\ninput_size = 1\ninput_names = x\ninput_dims = 3x64x5x4\n")
    run("--saveStaticModel --inputConfigFile shapes.txt")
    assert _table(tmp_path / "m.mnn", "Input")["dims"].tolist() == [3, 64, 5, 4]
    (tmp_path / "shapes.txt").write_text("input_size = 2\ninput_names = x\ninput_dims = 3x64x5x4\n")
    assert "must give input_size" in run("--inputConfigFile shapes.txt", 1)


@pytest.mark.parametrize(
    ("flags", "bits", "scales"),
    [
        ("--fp16", 16, 0),
        ("--weightQuantBits 8 --weightQuantAsymmetric=false", 8, 32),
        ("--weightQuantBits 4 --weightQuantAsymmetric", 4, 64),
    ],
)
def test_compression(run, tmp_path, flags, bits, scales):
    run(flags)
    quan = _table(tmp_path / "m.mnn", "Convolution2D")["quanParameter"]
    assert len(quan["buffer"]) * 8 // (32 * 64 * 9) == bits
    assert len(quan.get("alpha", quan.get("alphaFp16", ()))) == scales


def test_testdir(run, tmp_path):
    (tmp_path / "input.json").write_text(
        json.dumps({"inputs": [{"name": "x", "shape": [2, 64, 4, 4]}], "outputs": ["y"]})
    )
    np.savetxt("x.txt", FEEDS["x"].ravel())
    np.savetxt("y.txt", run_file("m.onnx", FEEDS)["y"].ravel() * 1.05)
    assert "TESTERROR" in run("--testdir .", 1)
    assert not (tmp_path / "m.mnn").exists()
    assert "TEST_SUCCESS" in run("--testdir . --thredhold 0.1")
    assert (tmp_path / "m.mnn").exists()


def test_json_keeps_every_bit(run, tmp_path):
    run("")
    run("--JsonFile m.json", source="-f MNN --modelFile m.mnn")
    assert json.loads((tmp_path / "m.json").read_text())["outputName"] == ["y"]
    run("--MNNModel back.mnn", source="-f JSON --modelFile m.json")
    np.testing.assert_array_equal(run_file("back.mnn", FEEDS)["y"], run_file("m.mnn", FEEDS)["y"])


def test_json_as_mnnconvert_prints_it(run, tmp_path):
    blob = '{"type": "Const", "name": "inf", "main_type": "Blob", "main": {"float32s": [inf, -inf, -nan, 1]}}'
    scatter = '{"type": "ScatterNd", "main_type": "BinaryOp", "main": {"opType": -1}}'
    (tmp_path / "a.json").write_text(f'{{"oplists": [{blob}, {scatter}]}}')
    for flags in ("JSON --modelFile a.json --MNNModel a.mnn", "MNN --modelFile a.mnn --JsonFile b.json"):
        run(flags, source="-f")
    run("JSON --modelFile b.json --MNNModel b.mnn", source="-f")
    np.testing.assert_array_equal(_table(tmp_path / "b.mnn", "Blob")["float32s"], [np.inf, -np.inf, np.nan, 1])
    assert _table(tmp_path / "b.mnn", "BinaryOp")["opType"].number == -1


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"oplists": [{"colour": 1}]}', '{"oplists": [{"type": "Nope"}]}', '{"oplists": 3}']
)
def test_bad_json_is_refused(run, tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    assert "bad.json" in run("--MNNModel m.mnn", 1, source="-f JSON --modelFile bad.json")
    assert not (tmp_path / "m.mnn").exists()


@pytest.mark.parametrize(
    "flags",
    ["--hqq", "--forTraining", "--keepInputFormat=0", "--optimizePrefer 2", "--optimizeLevel 0", "--thredhold 0.1",
     "--weightQuantBlock 32", "--prototxt a", "--JsonFile a", "--info", "--fp16 --weightQuantBits 8"],
)  # fmt: skip
def test_no_flag_is_ignored(run, tmp_path, flags):
    assert flags.split()[0].split("=")[0] in run(flags, 2)
    assert not (tmp_path / "m.mnn").exists()


def test_the_framework_must_match(run):
    assert "-f says TFLITE" in run("", 1, source="-f TFLITE --modelFile m.onnx --MNNModel m.mnn")


def test_operators_are_listed(run):
    assert "Conv" in run("--OP", source="-f ONNX").split()


def test_target_version_is_the_oldest_runtime(run):
    assert "oldest runtime: MNN 3.0" in run("--targetVersion 3.0")
    assert ".mnn from 3.0" in run("--targetVersion 2.8", status=2)


def test_hqq_selects_fitted_ranges(run, tmp_path):
    run("--weightQuantBits 4 --hqq")
    options = {"quantize": "w4", "block_size": 0, "mixed_precision": False}
    for ranges, is_same in (("fitted", True), ("minmax", False)):
        nnferry.convert("m.onnx", "api.mnn", ranges=ranges, **options)
        assert np.array_equal(run_file("api.mnn", FEEDS)["y"], run_file("m.mnn", FEEDS)["y"]) == is_same
