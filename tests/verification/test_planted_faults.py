"""Seeded mutation tests: verification must catch a planted fault at every precision, and pass the right file."""

import numpy as np
import pytest
from support import Onnx, noise
from verification.models import result_of, weights

import nnferry
from nnferry import formats, pipeline
from nnferry.ir import constant

MODES = {"float": "mnn", "fp16": "tflite", "w8": "onnx", "int8": "tflite", "w4": "mnn"}
IMAGE_FAULTS = ["padding", "slope", "no activation", "average for max", "no residual", "kernel flipped", "no bias"]
IMAGE_FAULTS += ["classes swapped", "channels swapped", "weights larger"]
TEXT_FAULTS = ["position", "long sequence", "first row's mask", "attention scale", "rows of the table swapped"]


def image_model(fault=None):
    m = Onnx()
    stem, middle, head = weights(32, 3, 3, 3), weights(32, 32, 3, 3), weights(32, 40)
    x = m.input("x", noise(1, 3, 16, 16), ["N", 3, 16, 16])
    x = m.Conv(x, stem, strides=[2, 2], pads=[1, 1, 0, 0] if fault == "padding" else [0, 0, 1, 1])
    x = m.LeakyRelu(x, alpha=0.2 if fault == "slope" else 0.1)
    middle = {
        "kernel flipped": middle[..., ::-1],
        "channels swapped": middle[:, [1, 0, *range(2, 32)]],
        "weights larger": middle * 1.15,
    }.get(fault, middle)
    branch = m.Conv(x, middle, noise(32) * (0.1 * (fault != "no bias")), pads=[1] * 4)
    branch = branch if fault == "no activation" else m.Relu(branch)
    x = branch if fault == "no residual" else m.Add(x, branch)
    x = m.node("AveragePool" if fault == "average for max" else "MaxPool", x, kernel_shape=[8, 8])
    return m.output(
        m.MatMul(m.Flatten(x), head[:, [1, 0, *range(2, 40)]] if fault == "classes swapped" else head, outputs=["y"])
    )


def text_model(fault=None):
    m = Onnx()
    ids, mask = (m.input(name, np.ones((1, 8), np.int64), ["N", "L"]) for name in ("ids", "mask"))
    steps = m.Add(m.Range(0, m.Gather(m.Shape(ids), 1), 1), int(fault == "position"))
    steps = m.Min(steps, 31 if fault == "long sequence" else 199)
    table = noise(100, 64)[::-1] if fault == "rows of the table swapped" else noise(100, 64)
    x = m.Add(m.Gather(table, ids), m.Gather(noise(200, 64), steps))
    mask = m.Slice(mask, [0], [1]) if fault == "first row's mask" else mask
    hidden = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(mask, [1]), to=1)), -1e4)
    q, k, v = (m.MatMul(x, weights(64, 64, seed=seed)) for seed in range(3))
    scores = m.Div(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), 20.0 if fault == "attention scale" else 16.0)
    return m.output(m.Add(x, m.MatMul(m.Softmax(m.Add(scores, hidden)), v), outputs=["y"]))


def quantizing(model, mode):
    rng = np.random.default_rng(0)
    samples = {"x": rng.uniform(-1, 1, (8, 1, 3, 16, 16))}
    if model is text_model:
        samples = {"ids": rng.integers(0, 100, (8, 1, 100)), "mask": np.ones((8, 1, 100), np.int64)}
    return {} if mode == "float" else {"quantize": mode, "calibration": samples if mode == "int8" else None}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("model", [image_model, text_model])
@pytest.mark.parametrize("target", ["mnn", "tflite", "onnx"])
def test_a_right_file_passes_with_all_its_weights_paired(verify, model, mode, target):
    result = verify(model(), target=target, convert_options=quantizing(model, mode))
    assert (result.status, result.warnings) == ("verified", [])


@pytest.mark.parametrize("mode", ["float", "w8", "int8", "w4"])
@pytest.mark.parametrize(
    ("model", "fault"), [*((image_model, f) for f in IMAGE_FAULTS), *((text_model, f) for f in TEXT_FAULTS)]
)
def test_a_planted_fault_is_caught(verify, model, fault, mode):
    result = verify(model(), model(fault), MODES[mode], quantizing(model, mode))
    assert result.status == "failed" and "quantising loses" not in result.reason


def swap_classes(graph):
    *_, head = (node for node in graph if node.op in ("conv", "linear"))
    order = [1, 0, *range(2, 40)]
    if (stored := head.input(1).made_by("dequantize")) is None:
        head.set_input(1, constant(head.input(1).array()[order]))
    else:
        stored.set_input(0, constant(stored.input(0).array()[order]))


@pytest.mark.parametrize("mode", ["w8", "int8", "w4"])
@pytest.mark.parametrize(("stage", "words"), [("optimize", "even without its rounding"), ("lower", "does not compute")])
def test_a_fault_of_our_own_is_not_put_down_to_quantizing(tmp_path, monkeypatch, mode, stage, words):
    if stage == "optimize":
        optimize = pipeline.optimize
        monkeypatch.setattr(pipeline, "optimize", lambda graph: (optimize(graph), swap_classes(graph)))
    else:
        writer = formats.format_named("mnn").writer
        lower = writer.lower
        monkeypatch.setattr(writer, "lower", lambda graph, options: (swap_classes(graph), lower(graph, options)))
    source, target = image_model().save(tmp_path / "m.onnx"), tmp_path / "m.mnn"
    result = result_of(nnferry.convert, source, target, verify=True, **quantizing(image_model, mode))
    assert result.status == "failed" and words in result.reason and not target.exists()
