"""The zip container of every PyTorch file. Stored members are slices of the mapped file."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError

MAX_DESCRIPTION_BYTES = 128 << 20  # of one member that describes the model: JSON or a pickle
_EXPANSION_ALLOWANCE, _EXPANSION_RATIO = 256 << 20, 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class _ViewFile(io.RawIOBase):
    """A file over a memoryview, which BytesIO would copy."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: Any = -1) -> bytes:
        chunk = bytes(self._data[self._position : None if size is None or size < 0 else self._position + size])
        self._position += len(chunk)
        return chunk


class Archive:
    """Members are named without the archive's one top folder."""

    def __init__(self, data: memoryview, label: str) -> None:
        self.label = label
        self._data = data
        self._expanded: dict[str, memoryview] = {}
        try:
            with zipfile.ZipFile(_ViewFile(data)) as directory:
                members = directory.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
            raise self.damaged("it is not a whole zip archive") from error
        in_folder = all("/" in member.filename for member in members)
        self._members = {member.filename.split("/", in_folder)[-1]: member for member in members}
        expanded = sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED)
        if expanded > (limit := _EXPANSION_ALLOWANCE + _EXPANSION_RATIO * len(data)):
            raise UnsupportedError(
                f"{label} would expand to {expanded >> 20} MiB, past the limit of {limit >> 20} MiB for its size"
            )
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise UnsupportedError(f"{label} is not little-endian; load it with PyTorch and save it again")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def names(self) -> list[str]:
        return list(self._members)

    def damaged(self, problem: str) -> InvalidModelError:
        return InvalidModelError(f"{self.label} is damaged: {problem}")

    def read(self, name: str, limit: int = MAX_DESCRIPTION_BYTES) -> bytes:
        """A member that describes the model, checked against its checksum."""
        member = self._member(name)
        if member.file_size > limit:
            raise UnsupportedError(f"{self.label}: {name} is larger than the limit of {limit >> 20} MiB")
        content = bytes(self.view(name))
        if member.CRC and zlib.crc32(content) != member.CRC:  # PyTorch can be told to leave checksums out
            raise self.damaged(f"{name} fails its checksum")
        return content

    def view(self, name: str) -> memoryview:
        """A member's bytes, untouched unless they are compressed."""
        member = self._member(name)
        header = self._data[max(member.header_offset, 0) :][: _LOCAL_HEADER.size]
        if len(header) < _LOCAL_HEADER.size or bytes(header[:4]) != b"PK\x03\x04":
            raise self.damaged(f"{name} is not where the directory says")
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[1:])
        content = self._data[start : start + member.compress_size]
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.damaged(f"{name} is encrypted, or compressed in a way that PyTorch does not use")
        if member.compress_type == zipfile.ZIP_DEFLATED:
            content = self._inflate(name, content, member.file_size)
        if len(content) != member.file_size:
            raise self.damaged(f"{name} does not have its declared size of {member.file_size} bytes")
        return content

    def _inflate(self, name: str, content: memoryview, size: int) -> memoryview:
        if name not in self._expanded:
            try:
                self._expanded[name] = memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1))
            except zlib.error as error:
                raise self.damaged(f"{name} cannot be decompressed") from error
        return self._expanded[name]

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise self.damaged(f"it has no member {name}")
        return self._members[name]
