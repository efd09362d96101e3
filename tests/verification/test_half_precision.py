"""A verified conversion mends what half precision would get wrong, or names the layer. tests/devices runs the files."""

import numpy as np
import pytest
from support import Onnx, assert_close, noise, read_graph, run_file
from verification.half_models import NOTED, RESCALED

import nnferry
from nnferry.formats import format_named
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import ReadOptions
from nnferry.verification.half_arithmetic import HalfArithmetic, _rounded

WORDS = {"mnn": "precision=low", "tflite": "half precision"}


def convert(m, folder, targets=tuple(WORDS), **options):
    paths = [folder / f"out.{target}" for target in targets]
    report = nnferry.convert(m.save(folder / "m.onnx"), paths, verify=True, data=m.feeds, **options)
    assert report.verified
    return report.targets


def warnings_of(target):
    return [note for note in target.notes if WORDS[target.format] in note]


@pytest.mark.parametrize("name", RESCALED)
def test_other_units_keep_a_model_within_range(name, tmp_path):
    m = RESCALED[name]()
    mnn, tflite = convert(m, tmp_path)
    assert not warnings_of(mnn)
    assert not warnings_of(tflite)
    (want,) = run_file(tmp_path / "m.onnx", m.feeds).values()
    written = read_graph(tmp_path / "out.tflite", ReadOptions())
    compute = HalfArithmetic(format_named("tflite").half_precision)
    assert_close(evaluate_graph(written, list(m.feeds.values()), compute=compute)[0], want, 0.01)


@pytest.mark.parametrize("name", NOTED)
def test_a_note_names_the_layer_and_the_remedy(name, tmp_path):
    mnn, tflite = convert(NOTED[name](), tmp_path)
    for target, remedy in ((mnn, "precision=high"), (tflite, "on the CPU")):
        (note,) = warnings_of(target)
        assert "culprit" in note
        assert remedy in note


def test_an_overflow_that_does_no_harm_gets_no_note_and_no_rewrite(tmp_path):
    m = Onnx()
    m.output(m.Sigmoid(m.MatMul(m.input("x", 200 * noise(2, 16)), 200 * noise(16, 4))))
    for target in convert(m, tmp_path):
        assert not warnings_of(target)
        nnferry.convert(tmp_path / "m.onnx", plain := tmp_path / f"plain.{target.format}")
        assert plain.read_bytes() == (tmp_path / f"out.{target.format}").read_bytes()


def test_a_runtime_without_half_precision_gets_no_note(tmp_path):
    assert [
        target.notes for target in convert(NOTED["a huge output"](), tmp_path, ["onnx", "tflite"], profile="micro")
    ] == [[], []]


def test_the_quick_rounding_is_numpys():
    numbers = (noise(5000) * 2.0 ** np.linspace(-30, 13, 5000)).astype(np.float32)
    np.testing.assert_array_equal(_rounded(numbers), numbers.astype(np.float16))
