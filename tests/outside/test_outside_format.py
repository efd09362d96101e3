"""The recipes of docs/architecture.md: a format in a package of its own works with no change to nnferry."""

import json

import numpy as np
import pytest
from outside import tinynet
from support import Onnx, check_file, noise, run_file, single_op

import nnferry
from nnferry import formats
from nnferry.cli import main

X, GAIN = noise(2, 3), noise(3)


@pytest.fixture(autouse=True)
def registered():
    formats.register(tinynet.FORMAT, source=True, target=True)
    yield
    formats.SOURCES.remove(tinynet.FORMAT)
    formats.TARGETS.remove(tinynet.FORMAT)


def tiny_model(folder, *nodes):
    path = folder / "source.tinynet"
    path.mkdir()
    net = {"inputs": {"x": X.shape}, "outputs": ["y"], "constants": {"gain": GAIN.tolist()}, "nodes": nodes}
    (path / "net.json").write_text(json.dumps(net))
    return path


def test_it_is_a_source_for_every_target(tmp_path):
    source = tiny_model(tmp_path, ["Product", ["x", "gain"], ["t"], {}], ["Leaky", ["t"], ["y"], {"slope": 0.25}])
    expected = {"y": np.where(X * GAIN < 0, 0.25, 1) * X * GAIN}
    check_file(source, {"x": X}, expected, [format.name for format in formats.TARGETS])
    assert nnferry.convert(source, tmp_path / "out.mnn", verify=True).verified


def test_its_refusals_are_gathered(tmp_path):
    source = tiny_model(tmp_path, ["Leaky", ["x"], ["t"], {"bend": 1}], ["Odd", ["t"], ["y"], {}])
    with pytest.raises(nnferry.UnsupportedError, match=r"bend is not supported: at t\n  Odd: .* at y"):
        nnferry.convert(source, tmp_path / "out.mnn")


def test_it_takes_custom_operators(tmp_path):
    nnferry.custom_operator("tinynet", "Double")(lambda b, x: b.add(x, x))
    check_file(tiny_model(tmp_path, ["Double", ["x"], ["y"], {}]), {"x": X}, {"y": 2 * X}, "onnx")


def test_it_is_a_verified_target(tmp_path, capsys):
    m = Onnx()
    x = m.input("x", X)
    source = m.output(m.Sub(m.Relu(x), m.Mul(x, GAIN), outputs=["y"])).save(tmp_path / "m.onnx")
    target = tmp_path / "out.tinynet"
    for _ in range(2):  # the second run replaces the folder
        assert main(["convert", str(source), "-o", str(target)]) == 0
        assert "verified on TinyNet's runtime" in capsys.readouterr().out
    np.testing.assert_allclose(run_file(target, {"x": X})["y"], np.maximum(X, 0) - X * GAIN, rtol=1e-6)
    assert nnferry.verify(source, target).verified
    assert nnferry.inspect(source).blockers.get("tinynet") is None


def test_what_it_cannot_compute_is_refused(tmp_path):
    with pytest.raises(nnferry.UnsupportedError, match=r"TinyNet has no exact form of:\n  sin"):
        nnferry.convert(single_op("Sin", X).save(tmp_path / "m.onnx"), tmp_path / "out.tinynet")
    with pytest.raises(nnferry.UnsupportedError, match="cannot run w8"):
        nnferry.convert(tmp_path / "m.onnx", tmp_path / "out.tinynet", quantize="w8")


def test_a_folder_that_it_did_not_write_stays(tmp_path):
    (tmp_path / "out.tinynet").mkdir()
    (tmp_path / "out.tinynet" / "notes.txt").write_text("mine")
    with pytest.raises(nnferry.Error, match="not a folder that nnferry wrote"):
        nnferry.convert(single_op("Relu", X).save(tmp_path / "m.onnx"), tmp_path / "out.tinynet")
    assert (tmp_path / "out.tinynet" / "notes.txt").read_text() == "mine"


def test_a_name_or_suffix_is_taken_once():
    for twin in (tinynet.FORMAT._replace(name="other"), tinynet.FORMAT._replace(suffixes=(".other",))):
        with pytest.raises(nnferry.UsageError, match="takes the name or the suffix of TinyNet"):
            formats.register(twin, target=True)
