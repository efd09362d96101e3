"""What a written file holds."""

from __future__ import annotations

from pathlib import Path

from google.protobuf.message import DecodeError

from nnferry.errors import InvalidModelError
from nnferry.formats.litertlm.schema import HEADER, MAGIC, METADATA, PREFIX
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file


def section(path: Path, kind: str) -> bytes:
    data = map_file(path)
    if len(data) < PREFIX.size or data[: len(MAGIC)] != MAGIC:
        raise InvalidModelError(f"{path} is not a LiteRT-LM file")
    sections = read_root(HEADER, data[PREFIX.size : PREFIX.unpack_from(data)[-1]]).sections
    for each in (sections and sections.objects) or ():
        if each.type == kind:
            return bytes(data[each.begin : each.end])
    raise InvalidModelError(f"{path} has no section of the type {kind}")


def read_context(path: Path) -> int | None:
    try:
        return int(METADATA["Metadata"].FromString(section(path, "METADATA")).max_num_tokens) or None
    except DecodeError:
        raise InvalidModelError(f"the settings in {path} are damaged") from None
