"""A file's named buffers: text of the user's, a description of its tensors, and what tools have left there."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from nnferry.errors import InvalidModelError, LimitError
from nnferry.formats.tflite.ordering import ORDERING
from nnferry.ir import Graph, Model
from nnferry.ir.model import Attachment

DESCRIPTION = "TFLITE_METADATA"
RELEASE = "min_runtime_version"
_RELEASE_BYTES = 16  # TensorFlow pads it, and some tools expect that
_OF_ITS_CONVERTER = (RELEASE, "CONVERSION_METADATA", "keep_stablehlo_constant", ORDERING)
_RESERVED = (*_OF_ITS_CONVERTER, DESCRIPTION, "OfflineMemoryAllocation", "ONE_op_table")
_MOST_ATTACHED_BYTES = 256 << 20


def with_metadata(model: Model, entries: Iterable[tuple[str, bytes]], path: Path, is_whole: bool) -> Model:
    """The description is of the first subgraph's own inputs and outputs, so it holds only if that `is_whole`."""
    texts, attachment, graph = {}, None, model.graph
    for name, content in entries:
        if name == DESCRIPTION:
            attachment = Attachment("tflite", content, _attached(path), Attachment.interface(graph) * is_whole)
        elif name not in _RESERVED and (text := content.decode(errors="replace")).encode() == content:
            texts[name] = text
        elif name not in _OF_ITS_CONVERTER:
            graph.note(f"the source's metadata {name} is dropped, since it is about the source's own operators")
    return model._replace(metadata=texts, attachment=attachment)


def _attached(path: Path) -> dict[str, bytes]:
    """They are in a ZIP archive after the model."""
    if not zipfile.is_zipfile(path):
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_ATTACHED_BYTES:
                raise LimitError(f"its attached files exceed {_MOST_ATTACHED_BYTES >> 20} MiB")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise InvalidModelError(f"its attached files are damaged: {error}") from None


def entries_of(model: Model, release: str | None = None) -> dict[str, bytes]:
    entries = _texts(model.metadata, model.graph)
    if model.attachment:
        entries[DESCRIPTION] = model.attachment.description
    if release:
        entries[RELEASE] = release.encode().ljust(_RELEASE_BYTES, b"\0")
    return entries


def _texts(metadata: Mapping[str, str], graph: Graph) -> dict[str, bytes]:
    for name in metadata:
        if name in _RESERVED:
            graph.note(f"the metadata {name} is dropped, since the runtime has its own use for that name")
    return {name: text.encode() for name, text in metadata.items() if name not in _RESERVED}


def attach_files(model: Model, path: Path) -> None:
    if model.attachment and model.attachment.files:
        with zipfile.ZipFile(path, "a") as archive:  # uncompressed, since apps map them
            for name, content in model.attachment.files.items():
                archive.writestr(zipfile.ZipInfo(name), content)
