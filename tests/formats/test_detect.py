import gzip
import io
import pickle
import random
import re
import struct
import subprocess
import sys
import zipfile

import flatbuffers
import numpy as np
import pytest

from nnferry.errors import Error
from nnferry.formats.caffe.schema import SCHEMA as CAFFE
from nnferry.formats.detect import detect_format
from nnferry.formats.onnx.schema import SCHEMA as ONNX
from nnferry.formats.tensorflow.schema import SCHEMA as TENSORFLOW


def encoded(schema, root, **fields):
    return schema[root](**fields).SerializeToString()


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return buffer.getvalue()


def flatbuffer(identifier=None, version=0):
    builder = flatbuffers.Builder()
    vectors = [builder.CreateByteVector(bytes(400)) for _ in range(2)]
    builder.StartObject(8)
    builder.PrependUint32Slot(0, version, 0)
    builder.PrependUOffsetTRelativeSlot(3, vectors[0], 0)
    builder.PrependUOffsetTRelativeSlot(7, vectors[1], 0)
    builder.Finish(builder.EndObject(), identifier)
    return bytes(builder.Output())


def saved(save):
    buffer = io.BytesIO()
    save(buffer, np.zeros(3))
    return buffer.getvalue()


GRAPH = {"node": [{"name": "x", "op": "Placeholder"}] * 50}
PROTOTXT = '# node { in a comment\nname: "node: a"\nlayer {\n}\n'
MODELS = {
    "onnx": ("onnx", encoded(ONNX, "ModelProto", ir_version=8, producer_name="pytorch", graph={"name": "g" * 999})),
    "graphdef": ("tensorflow", encoded(TENSORFLOW, "GraphDef", **GRAPH)),
    "saved model": (
        "tensorflow",
        encoded(TENSORFLOW, "SavedModel", saved_model_schema_version=1, meta_graphs=[{"graph_def": GRAPH}]),
    ),
    "pbtxt": ("tensorflow", b'node {\n  name: "x"\n  input: "y"\n}\n'),
    "saved pbtxt": ("tensorflow", b"saved_model_schema_version: 1\nmeta_graphs {}"),
    "caffemodel": ("caffe", encoded(CAFFE, "NetParameter", name=b"net", layer=[{"name": "a"}] * 50)),
    "v1": ("caffe", encoded(CAFFE, "NetParameter", layers=[{"name": "a", "top": ["a"], "type": 4}] * 50)),
    "v0": ("caffe", encoded(CAFFE, "NetParameter", layers=[{"layer": {"name": "a", "type": "conv"}, "top": ["a"]}])),
    "prototxt": ("caffe", PROTOTXT.encode()),
    "utf-16": ("caffe", PROTOTXT.encode("utf-16")),
    "bom and gbk": ("caffe", b"\xef\xbb\xbf#\xbe\xed\r\n" + PROTOTXT.encode()),
    "tflite": ("tflite", flatbuffer(b"TFL3", 3)),
    "circle": ("circle", flatbuffer(b"CIR0")),
    "mnn": ("mnn", flatbuffer()),
    "torchscript": ("torch", zipped("m/data.pkl", "m/constants.pkl")),
    "pt2": ("torch", zipped("m/archive_format", "m/models/model.json")),
    **{f"pickle {protocol}": ("torch", pickle.dumps(0x1950A86A20F9469CFC6C, protocol)) for protocol in (2, 4)},
}


def detect(folder, content, name="model"):
    (folder / name).write_bytes(content)
    return detect_format(folder / name).name


@pytest.mark.parametrize("name", ["model", "model.onnx", "model.tflite", "model.h5"])
@pytest.mark.parametrize("model", MODELS)
def test_the_content_decides(tmp_path, model, name):
    expected, content = MODELS[model]
    assert detect(tmp_path, content, name) == expected


@pytest.mark.parametrize("model", ["onnx", "graphdef", "saved model", "caffemodel", "v1", "tflite", "mnn"])
def test_a_truncated_model_goes_to_its_reader(tmp_path, model):
    expected, content = MODELS[model]
    assert detect(tmp_path, content[: len(content) // 2]) == expected


def test_the_extension_in_any_case_picks_the_reader_of_unrecognisable_content(tmp_path):
    assert detect(tmp_path, bytes(99), "a.ONNX") == "onnx"
    assert detect(tmp_path, flatbuffer(b"TFL?", 3), "a.TfLite") == "tflite"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b'<?xml version="1.0"?>\n<html>', "HTML page"),
        (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (saved(np.save), "NumPy"),
        (saved(np.savez), "NumPy"),
        (zipped("model.onnx"), "Unpack"),
        (gzip.compress(b"x", mtime=0), "Unpack"),
        (zipped("m/data.pkl")[:-9], "truncated zip"),
        (b'net: "train.prototxt"\nbase_lr: 0.1', "Caffe solver"),
        (b"ir_version: 8\ngraph { node {} }", "ONNX in text form"),
        (encoded(TENSORFLOW, "MetaGraphDef", meta_info_def={"tags": ["a"]}, graph_def=GRAPH), "checkpoint"),
        (b'{"node": 1}', "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_content_is_named_whatever_the_extension(tmp_path, content, message):
    with pytest.raises(Error, match=message):
        detect(tmp_path, content, "model.onnx")


def test_missing_files_unknown_content_and_folders(tmp_path):
    with pytest.raises(Error, match=r"cannot read .*absent"):
        detect_format(tmp_path / "absent")
    with pytest.raises(Error, match="not in a known format"):
        detect(tmp_path, b"Some notes on the input: none")
    (tmp_path / "a.onnx").touch()
    with pytest.raises(Error, match=r"no saved_model\.pb.*a\.onnx"):
        detect_format(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    assert detect_format(tmp_path).name == "tensorflow"


def test_changed_bytes_give_a_format_or_an_error(tmp_path):
    rng = random.Random(0)
    outcomes = set()
    for index, (_, content) in enumerate(list(MODELS.values()) * 30):
        changed = bytearray(content)
        for _ in range(3):
            offset = rng.randrange(min(len(changed), 100))
            changed[rng.choice([offset, -offset])] = rng.randrange(256)
        try:
            outcomes.add(detect(tmp_path, changed, str(index)))
        except Error:
            outcomes.add("refused")
    assert outcomes == {"refused"} | {expected for expected, _ in MODELS.values()}


def test_detection_imports_no_reader():
    script = "import sys, nnferry.formats.detect; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    heavy = re.compile(r"nnferry\.formats\.\w+\.|google\.protobuf")
    assert list(filter(heavy.match, modules)) == []
