"""Which format a file is in, from its content. The extension picks the reader only when the content is damaged."""

from __future__ import annotations

import codecs
import re
import struct
import sys
from itertools import islice
from pathlib import Path

from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_scan import LENGTH_DELIMITED, VARINT, scan_fields

_HEAD_SIZE = 256 << 10
_MAX_FIELDS = 32
_READABLE = "nnferry reads ONNX, PyTorch, TensorFlow, TFLite, Circle, Caffe and MNN"

_EXTENSIONS = {
    **dict.fromkeys((".pt", ".pt2", ".pth", ".ptl", ".jit", ".torchscript"), "torch"),
    **dict.fromkeys((".pb", ".pbtxt", ".graphdef"), "tensorflow"),
    **dict.fromkeys((".prototxt", ".caffemodel"), "caffe"),
    **dict.fromkeys((".tflite", ".lite"), "tflite"),
    ".onnx": "onnx",
    ".circle": "circle",
    ".mnn": "mnn",
}
_FLATBUFFER_IDENTIFIERS = {b"TFL3": "tflite", b"CIR0": "circle"}
_PROTOBUF_FORMATS = {
    "ModelProto": "onnx",
    "GraphDef": "tensorflow",
    "SavedModel": "tensorflow",
    "NetParameter": "caffe",
}
_TEXT_KEYS = {
    **dict.fromkeys(("node", "library", "versions"), "GraphDef"),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), "SavedModel"),
    **dict.fromkeys(("layer", "layers", "input", "input_dim", "input_shape", "force_backward"), "NetParameter"),
    **dict.fromkeys(("net", "train_net", "test_iter", "base_lr", "lr_policy"), "SolverParameter"),
    "ir_version": "ModelProto",
    "meta_info_def": "MetaGraphDef",
}
_TORCH_MEMBERS = {"data.pkl", "archive_format", "serialized_exported_program.json"}
_TORCH_SAVE = rb"(?s)\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

_KERAS = (
    "a Keras model. Export it as a SavedModel and convert that folder:\n"
    '    keras.models.load_model("model.keras").export("saved_model")'
)
_WEIGHTS_ONLY = "which holds weights but no graph. Load them into the model and export that, to ONNX for example"
_NUMPY = "a NumPy file, which holds arrays but no graph"
_ARCHIVE = "an archive. Unpack it and convert the model inside"
_FOREIGN_MESSAGES = {
    "ModelProto": "ONNX in text form. Save it in binary form: onnx.save(onnx.load(path, 'textproto'), 'model.onnx')",
    "SolverParameter": "a Caffe solver. Convert the network's own prototxt (often deploy.prototxt)",
    "MetaGraphDef": "the graph of a TensorFlow checkpoint. Export a SavedModel or freeze the graph, and convert that",
}
_FOREIGN_SIGNATURES = {
    rb"\x89HDF\r\n": f"an HDF5 file, probably {_KERAS.replace('model.keras', 'model.h5')}",
    rb'(?s).{4}\0{4}\{\s*"': f"a safetensors file, {_WEIGHTS_ONLY}",
    rb"GGUF": f"a GGUF file, {_WEIGHTS_ONLY}",
    rb"\x93NUMPY": _NUMPY,
    rb"(?s).{4}ORTM": "an ONNX Runtime .ort file. Convert the .onnx file that it was made from",
    rb"(?s).{4}ET\d\d": "an ExecuTorch program. Save the model with torch.export.save and convert that",
    rb"7767517\s": f"an ncnn model. {_READABLE}",
    rb"(?s)\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar": _ARCHIVE,
    rb"\x89PNG|\xff\xd8\xff": "an image, not a model",
    rb'\s*\{\s*"': f"a JSON file. {_READABLE}",
    rb"\s*<\?xml": f"an XML file. {_READABLE}",
}


def detect_format(path: Path) -> str:
    """One of "onnx", "torch", "tensorflow", "tflite", "circle", "caffe" and "mnn"; an Error for anything else."""
    if _is_folder(path):
        return _folder_format(path)
    data = map_file(path)
    if not data:
        raise InvalidModelError(f"{path} is empty")
    head = bytes(data[:_HEAD_SIZE])
    if head[4:8] in _FLATBUFFER_IDENTIFIERS:
        return _FLATBUFFER_IDENTIFIERS[head[4:8]]
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_format(path)
    if re.match(_TORCH_SAVE, head):
        return "torch"
    if _is_mnn(data):
        return "mnn"
    if root := binary_root(data):
        if root in _PROTOBUF_FORMATS:
            return _PROTOBUF_FORMATS[root]
        raise UnsupportedError(f"{path} is {_FOREIGN_MESSAGES[root]}")
    if root := text_root(data):
        if root in _FOREIGN_MESSAGES:
            raise UnsupportedError(f"{path} is {_FOREIGN_MESSAGES[root]}")
        return _PROTOBUF_FORMATS[root]
    for pattern, description in _FOREIGN_SIGNATURES.items():
        if re.match(pattern, head):
            raise UnsupportedError(f"{path} is {description}")
    if hinted := _EXTENSIONS.get(path.suffix.lower()):
        return hinted
    raise UnsupportedError(f"{path} is not in a known format. {_READABLE}")


def binary_root(data: bytes | memoryview) -> str | None:
    """The name of the root message, if `data` starts like a binary protobuf model."""
    top = _leading_fields(data, (0, sys.maxsize))
    first, second = (_leading_fields(data, top.get((number, LENGTH_DELIMITED), (0, 0))) for number in (1, 2))
    if (1, VARINT) in top:
        if (7, LENGTH_DELIMITED) in top:
            return "ModelProto"
        return "SavedModel" if _is_graph_def(data, second.get((2, LENGTH_DELIMITED))) else None
    if (100, LENGTH_DELIMITED) in top or ((3, LENGTH_DELIMITED) in second and (5, VARINT) in second):
        return "NetParameter"
    if _is_node_def(data, first):
        return "GraphDef"
    if (3, LENGTH_DELIMITED) in second and (1, LENGTH_DELIMITED) in second:
        return "NetParameter"  # The oldest layout: a layer wrapped together with its tops.
    return "MetaGraphDef" if _is_graph_def(data, top.get((2, LENGTH_DELIMITED))) else None


def text_root(data: bytes | memoryview) -> str | None:
    """The name of the root message, if `data` starts like a protobuf model in text form."""
    head = bytes(data[:_HEAD_SIZE])
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = re.sub(r""""[^"\n]*"|'[^'\n]*'|#[^\r\n]*""", " ", head.decode("utf-16" if wide else "utf-8-sig", "replace"))
    if not re.match(r"\s*\w+\s*[:{<]", text):
        return None
    keys = (match[1] for match in re.finditer(r"\b(\w+)\s*[:{<]", text))
    return next((_TEXT_KEYS[key] for key in keys if key in _TEXT_KEYS), None)


_Span = tuple[int, int]


def _leading_fields(data: bytes | memoryview, span: _Span) -> dict[tuple[int, int], _Span]:
    """(number, wire type) -> the first such field's body, as far as the message can be read."""
    fields: dict[tuple[int, int], _Span] = {}
    try:
        for number, wire_type, _, body, end in islice(scan_fields(data, *span), _MAX_FIELDS):
            fields.setdefault((number, wire_type), (body, end))
    except (InvalidModelError, IndexError):
        pass  # What came before the damage still tells the format, and its reader will describe the damage.
    return fields


def _is_node_def(data: bytes | memoryview, fields: dict[tuple[int, int], _Span]) -> bool:
    start, end = fields.get((2, LENGTH_DELIMITED), (0, 0))
    return (1, LENGTH_DELIMITED) in fields and re.fullmatch(rb"[A-Za-z_][\w>.-]*", data[start:end]) is not None


def _is_graph_def(data: bytes | memoryview, span: _Span | None) -> bool:
    node = _leading_fields(data, span or (0, 0)).get((1, LENGTH_DELIMITED))
    return node is not None and _is_node_def(data, _leading_fields(data, node))


def _is_mnn(data: memoryview) -> bool:
    """MNN has no identifier: look for a FlatBuffers root whose slots 3 and 7 refer to the operators and the names."""
    try:
        (table,) = struct.unpack_from("<I", data)
        vtable = table - struct.unpack_from("<i", data, table)[0]
        if table % 4 or vtable < 4:
            return False
        vtable_size, table_size, *slots = struct.unpack_from("<10H", data, vtable)
        if not 20 <= vtable_size <= 128 or not all(4 <= slots[index] <= table_size - 4 for index in (3, 7)):
            return False
        # Slot 0 refers to a string here, whereas in TFLite it holds the version, 3.
        return all(struct.unpack_from("<I", data, table + slots[i])[0] % 4 == 0 for i in (0, 3, 7) if slots[i])
    except struct.error:
        return False


def _zip_format(path: Path) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InvalidModelError(f"{path} is a damaged or truncated zip archive") from error
    if names & _TORCH_MEMBERS:
        return "torch"
    if _is_keras(names):
        raise UnsupportedError(f"{path} is {_KERAS}")
    if names and all(name.endswith(".npy") for name in names):
        raise UnsupportedError(f"{path} is {_NUMPY}")
    if _EXTENSIONS.get(path.suffix.lower()) == "torch":
        return "torch"
    raise UnsupportedError(f"{path} is {_ARCHIVE}")


def _is_keras(names: set[str]) -> bool:
    return "config.json" in names and any(name.startswith("model.weights.") for name in names)


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def _folder_format(path: Path) -> str:
    try:
        names = {entry.name for entry in path.iterdir()}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    if names & {"saved_model.pb", "saved_model.pbtxt"}:
        return "tensorflow"
    if _is_keras(names):
        raise UnsupportedError(f"{path} is {_KERAS}")
    models = sorted(name for name in names if Path(name).suffix.lower() in _EXTENSIONS)
    advice = f". Name a model inside it, such as {path / models[0]}" if models else ""
    raise UnsupportedError(f"{path} is a folder, but not a SavedModel: it has no saved_model.pb{advice}")
