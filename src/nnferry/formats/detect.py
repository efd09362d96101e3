"""Which format a file is in, from its content. The extension picks the reader only when the content is damaged."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.formats import EXPORTED, SOURCES, TARGETS, source_titles
from nnferry.formats.base import Format, Marks
from nnferry.formats.protobuf_roots import binary_root, text_root
from nnferry.wire.mapped import map_file

_HEAD_SIZE = 256 << 10

# What people often give by mistake, and what to do instead.
_WEIGHTS_ONLY = "which holds weights but no graph. Load them into the model and export that, to ONNX for example"
_NUMPY = "a NumPy file, which holds arrays but no graph"
_ARCHIVE = "an archive. Unpack it and convert the model inside"
_FOREIGN_MESSAGES = {
    "ModelProto": "ONNX in text form. Save it in binary form: onnx.save(onnx.load(path, 'textproto'), 'model.onnx')",
    "SolverParameter": "a Caffe solver. Convert the network's own prototxt (often deploy.prototxt)",
    "MetaGraphDef": "the graph of a TensorFlow checkpoint. Export a SavedModel or freeze the graph, and convert that",
}
_FOREIGN_SIGNATURES = {
    rb'(?s).{4}\0{4}\{\s*"': f"a safetensors file, {_WEIGHTS_ONLY}. For a language model, give its folder",
    rb"LITERTLM": "a LiteRT-LM file, which nnferry writes and verifies but does not read",
    rb"GGUF": f"a GGUF file, {_WEIGHTS_ONLY}",
    rb"\x93NUMPY": _NUMPY,
    rb"(?s).{4}ORTM": "an ONNX Runtime .ort file. Convert the .onnx file that it was made from",
    rb"(?s).{4}ET\d\d": "an ExecuTorch program. Save the model with torch.export.save and convert that",
    rb"(?s)\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar": _ARCHIVE,
    rb"\x89PNG|\xff\xd8\xff": "an image, not a model",
    rb'\s*\{\s*"': "a JSON file. {readable}",
    rb"\s*<\?xml": "an XML file. {readable}",
}


def detect_format(path: Path) -> Format:
    """One of the source formats; an Error for anything else."""
    format = detect_any_format(path)
    if format not in (*SOURCES, *EXPORTED):
        raise UnsupportedError(f"{path} is an {format.title} model. nnferry reads {source_titles('and')}")
    return format


def detect_any_format(path: Path) -> Format:
    """Also a target that is no source, and whose files can only be run."""
    if _is_folder(path):
        return _folder_format(path)
    data = map_file(path)
    if not data:
        raise InvalidModelError(f"{path} is empty")
    head = bytes(data[:_HEAD_SIZE])
    if format := _marked(lambda marks: marks.magic and re.match(marks.magic, head)):
        return format
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_format(path)
    if format := _marked(lambda marks: marks.structure and marks.structure(data)) or _protobuf_format(path, data):
        return format
    readable = f"nnferry reads {source_titles('and')}"
    for pattern, description in _FOREIGN_SIGNATURES.items():
        if re.match(pattern, head):
            raise UnsupportedError(f"{path} is {description.format(readable=readable)}")
    if format := _by_suffix(path):
        return format
    raise UnsupportedError(f"{path} is not in a known format. {readable}")


def _marked(fits: Callable[[Marks], object]) -> Format | None:
    return next((format for format in (*SOURCES, *EXPORTED, *TARGETS) if fits(format.marks)), None)


def _by_suffix(path: Path) -> Format | None:
    return next((format for format in (*SOURCES, *EXPORTED) if path.suffix.lower() in format.suffixes), None)


def _protobuf_format(path: Path, data: memoryview) -> Format | None:
    binary = binary_root(data)
    root = binary or text_root(data)
    format = _marked(lambda marks: root in marks.protobuf_roots)
    if root in _FOREIGN_MESSAGES and not (binary and format):
        raise UnsupportedError(f"{path} is {_FOREIGN_MESSAGES[root]}")
    return format


def _zip_format(path: Path) -> Format:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InvalidModelError(f"{path} is a damaged or truncated zip archive") from error
    if format := _marked(lambda marks: names.intersection(marks.zip_members)):
        return format
    if names and all(name.endswith(".npy") for name in names):
        raise UnsupportedError(f"{path} is {_NUMPY}")
    if (format := _by_suffix(path)) and format.marks.zip_members:
        return format
    raise UnsupportedError(f"{path} is {_ARCHIVE}")


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def _folder_format(path: Path) -> Format:
    try:
        names = {entry.name for entry in path.iterdir()}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    if format := _marked(lambda marks: names.intersection(marks.folder_files)):
        return format
    models = sorted(name for name in names if _by_suffix(Path(name)))
    advice = f". Name a model inside it, such as {path / models[0]}" if models else ""
    raise UnsupportedError(f"{path} is a folder, but has no saved_model.pb and no model.safetensors{advice}")
