"""The corners of loading a file on each runtime."""

import numpy as np
import pytest
from support import TARGETS, Onnx, assert_close, noise, run_file

import nnferry
from nnferry.formats import format_named
from nnferry.formats import runtime as runtimes
from nnferry.formats.info import Slot


@pytest.fixture
def source(tmp_path):
    m = Onnx()
    total = m.Add(m.input("x", noise(1, 3), ["N", 3]), m.input("s", noise()), outputs=["total"])
    return m.output(m.Sin(total, outputs=["y"])).save(tmp_path / "source.onnx")


@pytest.mark.parametrize("runtime", [*TARGETS, "circle"])
def test_a_runner_takes_scalars_and_changing_sizes(source, tmp_path, runtime):
    path = tmp_path / f"m.{'tflite' if runtime == 'circle' else runtime}"  # onert loads either
    nnferry.convert(source, path)
    run = runtimes.load(runtimes.Request(format_named(runtime).package, path, ("s", "x")))
    for rows in (2, 5, 1):
        x, s = noise(rows, 3), noise()
        assert_close(run({"x": x, "s": s}), {"y": np.sin(x + s)})


@pytest.mark.parametrize("target", TARGETS)
def test_inner_tensors_and_the_model_info(source, tmp_path, target):
    path, x, s = tmp_path / f"m.{target}", noise(2, 3), noise()
    nnferry.convert(source, path)
    assert runtimes.tensor_names(runtimes.Request(format_named(target).package, path, ("x", "s"))) == ["total", "y"]
    assert_close(run_file(path, {"x": x, "s": s}, ["total"]), {"total": x + s})
    info = format_named(target).read_info(path)
    assert (info.inputs["x"], info.outputs) == (Slot("float32", (None, 3)), ["y"])
    assert (info.ops, info.compression) == (2, None)


def test_onnx_runtime_takes_a_cut_of_a_model_with_external_data(tmp_path):
    m = Onnx()
    hidden = m.Relu(m.input("x", noise(1, 64)), outputs=["hidden"])
    source = m.output(m.MatMul(hidden, noise(64, 64), outputs=["y"])).save(tmp_path / "source.onnx")
    nnferry.convert(source, tmp_path / "m.onnx", external_weights=True)
    assert_close(run_file(tmp_path / "m.onnx", {"hidden": noise(3, 64)}), {"y": noise(3, 64) @ noise(64, 64)})
