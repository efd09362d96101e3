"""Failed downloads, broken structure and sizes past the limits: each is refused by name, at once."""

import numpy as np
import pytest
from formats.caffe.reader.test_caffe import CONV, CONV_BLOBS, layer, save
from robustness.seeds import seeds
from support import ALL_TARGETS, Onnx, noise, suffix_of

import nnferry
from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.caffe.reader import interface
from nnferry.frontend.composites.pooling import _regular_window
from nnferry.ir.builder import evaluate_op

DOWNLOADS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64),
    "HTML page": b"<!DOCTYPE html><html><body>404 Not Found</body></html>\n",
}


def with_side_file(format, folder):
    m = Onnx()
    m.output(m.Conv(m.input("x", noise(1, 8, 4, 4)), noise(64, 8, 3, 3)))
    nnferry.convert(m.save(folder / "whole.onnx"), folder / f"split.{format}", external_weights=True)
    (folder / "whole.onnx").unlink()
    return folder / f"split.{format}"


SEVERAL_FILES = {
    "onnx": lambda folder: with_side_file("onnx", folder),
    "mnn": lambda folder: with_side_file("mnn", folder),
    "caffe": lambda folder: save(folder, CONV, {"y": CONV_BLOBS}),
    "savedmodel": lambda folder: seeds("savedmodel")[0].save(folder),
}


@pytest.mark.parametrize("kind", DOWNLOADS)
@pytest.mark.parametrize("format", SEVERAL_FILES)
def test_a_failed_download_is_recognized_in_any_of_a_models_files(tmp_path, format, kind):
    source = SEVERAL_FILES[format](tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 1
    for path in files:
        original = path.rename(tmp_path / "original")
        path.write_bytes(DOWNLOADS[kind])
        with pytest.raises(InvalidModelError, match=f"{path.name} is an? {kind}"):
            nnferry.convert(source, tmp_path / "out.tflite")
        original.replace(path)


DETECTIONS = layer("DetectionOutput", "detection_output_param { num_classes: 4000000000 }", "x x x")


@pytest.mark.parametrize(
    ("text", "feeds", "message"),
    [
        ('layer { name: "y" type: "ReLU" bottom: "x" top: "" }', None, "has no name"),
        (layer("ReLU", bottoms="b", tops="a") + layer("Split", bottoms="a", tops="b y"), None, "blob b before it is"),
        (DETECTIONS, {"x": noise(0, 8)}, "DetectionOutput"),
        (DETECTIONS, {"x": noise(1, 4)}, "no boxes to decode"),
    ],
    ids=["nameless", "cycle", "no images", "no boxes"],
)
def test_faults_in_a_prototxt_are_named(tmp_path, text, feeds, message):
    with pytest.raises(InvalidModelError, match=message):
        nnferry.convert(save(tmp_path, text, feeds=feeds), tmp_path / "out.onnx")


def test_the_number_of_caffe_layers_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(interface, "MAX_LAYERS", 1)
    with pytest.raises(UnsupportedError, match="more layers than the limit"):
        nnferry.convert(save(tmp_path, layer("ReLU") * 2), tmp_path / "out.onnx")


def declared(op, shape, *constants, **attributes):
    """One node, on an input too large to make."""
    m = Onnx()
    return m.output(m.node(op, m.input("x", noise(1), shape), *constants, **attributes))


def on_constants(op, *constants, **attributes):
    m = Onnx()
    return m.output(m.node(op, *constants, **attributes), m.Neg(m.input("x", noise(1))))


def nested_branches(m, depth):
    if depth == 0:
        return m.Neg("x")
    then, otherwise = m.subgraph(), m.subgraph()
    then.output(nested_branches(then, depth - 1))
    return m.If(m.Less("x", float(depth)), then_branch=then, else_branch=otherwise.output(otherwise.Abs("x")))


IMAGE, LONG = [1, 1, "H", "W"], 2**30 + 1
BOX = (np.float32([[0, 0, 2, 2]]), [0])
BEYOND_LIMITS = {
    "rank at most 16": (declared("Relu", [1] * 17), ALL_TARGETS),
    r"elements at most 2\^36": (declared("Tile", [2**20], [2**20]), ALL_TARGETS),
    "a window spans": (declared("AveragePool", IMAGE, kernel_shape=[2**28, 1], pads=[3, 0, 1, 0]), ALL_TARGETS),
    "must be written out in steps": (declared("LRN", [1, 2**20, 1, 1], size=2**20 + 1), ALL_TARGETS),
    "folding patches": (declared("Col2Im", [1, 2**20, 1], [2**10] * 2, [2**10] * 2), ALL_TARGETS),
    "a sampling ratio": (declared("RoiAlign", [1, 1, 4, 4], *BOX, sampling_ratio=2**16), ALL_TARGETS),
    "a bin needs": (declared("RoiAlign", [1, 1, 4, 4], BOX[0] * 2**15, [0]), ["tflite"]),
    "an empty axis": (on_constants("ArgMin", noise(2, 0), axis=1), ALL_TARGETS),
    r"an axis of 2\^31": (declared("Pad", [LONG], [LONG // 2] * 2, mode="wrap"), ["tflite", "circle"]),
    r"2\^31 elements or more": (declared("ArgMax", [1, 2**32], axis=1), ["tflite", "circle"]),
}


@pytest.mark.parametrize("message", BEYOND_LIMITS)
def test_sizes_past_a_limit_are_refused(tmp_path, message):
    model, targets = BEYOND_LIMITS[message]
    for target in targets:
        with pytest.raises(nnferry.Error, match=message):
            nnferry.convert(model.save(tmp_path / "m.onnx"), tmp_path / f"out{suffix_of(target)}")


def test_nesting_is_limited(tmp_path):
    m = Onnx()
    m.input("x", np.float32(1))
    nnferry.convert(m.output(nested_branches(m, 20)).save(tmp_path / "m.onnx"), tmp_path / "out.onnx")
    # Built in place, since protobuf refuses to copy what is nested so deep.
    graph = (model := m.model()).graph
    for _ in range(1000):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    (tmp_path / "deep.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InvalidModelError, match="deep"):
        nnferry.convert(tmp_path / "deep.onnx", tmp_path / "out.onnx")


@pytest.mark.parametrize(
    "model",
    [
        declared("Pad", [1, 2**28], [0, 2, 0, 2], mode="edge"),
        declared("ConvTranspose", [1, 2, "H", "W"], noise(2, 2, 2, 2), dilations=[2, 1], strides=[2**28, 1]),
    ],
)
def test_large_sizes_make_no_large_tables(tmp_path, model):
    report = nnferry.convert(model.save(tmp_path / "m.onnx"), tmp_path / "out.tflite")
    assert report.targets[0].bytes < 10_000


def test_the_plain_form_of_an_adaptive_pool_needs_no_list_of_windows():
    assert _regular_window(4, 2**63 - 1) is None
    for size in range(1, 20):
        for count in range(1, 22):
            windows = [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]
            kernel, stride = windows[0][1], size // count
            is_plain = stride and windows == [(index * stride, index * stride + kernel) for index in range(count)]
            assert _regular_window(size, count) == ((kernel, stride) if is_plain else None)


def test_pads_of_an_unsigned_type_can_be_evaluated():
    (padded,) = evaluate_op("pad", [np.float32([5]), np.uint32([1, 2]), None], {"mode": "constant"})
    assert padded.tolist() == [0, 5, 0, 0]
