"""What a model says about itself survives a conversion, or the summary names it."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.tools import flatbuffer_utils
from support import TARGETS, noise, run_file, single_op

import nnferry

PROPERTIES = {"names": "{0: 'zèbre'}", "empty": ""}
FEEDS = {"x0": noise(1, 3, 4, 4)}


def relu(path, properties=PROPERTIES):
    model = single_op("Relu", FEEDS["x0"]).model()
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


def entries(path):
    model = flatbuffer_utils.read_model(str(path))
    data = {entry.name.decode(): model.buffers[entry.buffer].data for entry in model.metadata}
    return {name: b"" if content is None else bytes(content) for name, content in data.items()}


@pytest.mark.parametrize("target", [*TARGETS, "circle"])
def test_properties_come_back_from_every_format(tmp_path, target):
    nnferry.convert(relu(tmp_path / "m.onnx"), tmp_path / f"o.{target}", verify=True)
    nnferry.convert(tmp_path / f"o.{target}", tmp_path / "back.onnx")
    assert {entry.key: entry.value for entry in onnx.load(tmp_path / "back.onnx").metadata_props} == PROPERTIES


def test_tflite_names_its_oldest_runtime_and_keeps_reserved_names(tmp_path):
    source = relu(tmp_path / "m.onnx", {"min_runtime_version": "1", "a": "b"})
    (report,) = nnferry.convert(source, tmp_path / "o.tflite").targets
    assert entries(tmp_path / "o.tflite") == {"a": b"b", "min_runtime_version": b"2.14.0".ljust(16, b"\0")}
    assert any("min_runtime_version is dropped" in note for note in report.notes)


@pytest.fixture
def labelled(tmp_path):
    nnferry.convert(relu(tmp_path / "m.onnx", {}), path := tmp_path / "m.tflite")
    model = flatbuffer_utils.read_model(str(path))
    model.metadata.append(tflite.MetadataT("TFLITE_METADATA", len(model.buffers)))
    model.buffers.append(tflite.BufferT(np.arange(2000).astype(np.uint8)))
    flatbuffer_utils.write_model(model, str(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", json.dumps(["cat", "dog"]))
    return path


@pytest.mark.parametrize("options", [{}, {"external_weights": True}, {"quantize": "fp16"}], ids=str)
def test_a_description_and_its_labels_stay_while_they_hold(labelled, tmp_path, options):
    (report,) = nnferry.convert(labelled, out := tmp_path / "o.tflite", **options).targets
    assert not report.notes
    assert entries(out)["TFLITE_METADATA"] == entries(labelled)["TFLITE_METADATA"]
    assert zipfile.ZipFile(out).read("labels.txt") == b'["cat", "dog"]'
    np.testing.assert_array_equal(*run_file(out, FEEDS).values(), FEEDS["x0"].clip(0))


@pytest.mark.parametrize(("name", "options"), [("o.mnn", {}), ("o.tflite", {"quantize": "int8", "integer_io": True})])
def test_otherwise_they_are_named(labelled, tmp_path, name, options):
    calibration = {"calibration": [FEEDS]} if options else {}
    (report,) = nnferry.convert(labelled, tmp_path / name, **options, **calibration).targets
    assert any("labels.txt, is dropped" in note for note in report.notes)
    assert b"labels.txt" not in (tmp_path / name).read_bytes()
