import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import check_file, noise, single_op

import nnferry

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "scaled_swish.py"
X, GAIN = noise(2, 3), noise(3)


def model(folder, op="ScaledSwish", **attributes):
    return single_op(op, X, constants=[GAIN], domain="com.example", outputs=["y"], **attributes).save(folder / "m.onnx")


def test_the_documented_example_converts_to_every_target(tmp_path):
    assert EXAMPLE.read_text().split("\n\n", 1)[1] in (ROOT / "docs" / "custom-operators.md").read_text()
    runpy.run_path(EXAMPLE)
    expected = {"y": X / (1 + np.exp(-2 * X)) * GAIN}
    check_file(model(tmp_path, beta=2.0), {"x0": X}, expected, ("mnn", "tflite", "onnx", "circle"))


def test_an_attribute_that_the_definition_lacks_is_refused(tmp_path):
    runpy.run_path(EXAMPLE)
    with pytest.raises(nnferry.UnsupportedError, match="gamma"):
        nnferry.convert(model(tmp_path, gamma=2.0), tmp_path / "m.mnn")


def test_a_faulty_definition_is_named(tmp_path):
    nnferry.custom_operator("onnx", "com.example::Faulty")(lambda b, x, gain: b.no_such_op(x))
    with pytest.raises(nnferry.Error, match=r"com\.example::Faulty failed.*no_such_op"):
        nnferry.convert(model(tmp_path, "Faulty"), tmp_path / "m.mnn")


def test_the_command_finds_an_installed_plugin(tmp_path):
    package = tmp_path / "swish-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: swish\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[nnferry.plugins]\nswish = scaled_swish\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, EXAMPLE.parent]))}
    command = [sys.executable, "-m", "nnferry", "convert", model(tmp_path), "-o", tmp_path / "m.tflite"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "follows a custom definition" in done.stdout
    assert "evaluator" in done.stdout


def test_a_second_definition_of_one_name_is_an_error():
    def first(b, x):
        return x

    def second(b, x):
        return b.neg(x)

    nnferry.custom_operator("onnx", "com.example::Twice")(first)
    nnferry.custom_operator("onnx", "com.example::Twice")(first)
    with pytest.raises(nnferry.UsageError, match=r"Twice is defined twice: by .*first and by .*second"):
        nnferry.custom_operator("onnx", "com.example::Twice")(second)
