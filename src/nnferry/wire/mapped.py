"""Read-only file mappings whose pages can be handed back, so memory follows the largest tensor."""

from __future__ import annotations

import mmap
import os
import re
import stat
import weakref
from pathlib import Path

from nnferry.errors import Error, InvalidModelError

_OPEN_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

# Any of a model's files can be one of these, and most often it is the weights.
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Fetch the file with `git lfs pull`",
    rb"(?is)(\xef\xbb\xbf)?\s*(<[?!].{0,1000}?)?<(!doctype html|html|head|body)\b": (
        "an HTML page, not a model. Download the file again, from its direct link"
    ),
}
_HEAD_SIZE = 4096


def map_file(path: Path) -> memoryview:
    """The file's bytes, unless it is a failed download. The mapping lives as long as any slice of the view."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Error(f"{path} is not a regular file")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return memoryview(b"")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    _check_download(path, mapping[:_HEAD_SIZE])
    _OPEN_MAPS.add(mapping)
    return memoryview(mapping)


def _check_download(path: Path, head: bytes) -> None:
    if head.lstrip(b"\xef\xbb\xbf").lstrip().startswith((b"version", b"<")):  # spares compiling the patterns
        for pattern, description in _FAILED_DOWNLOADS.items():
            if re.match(pattern, head):
                raise InvalidModelError(f"{path} is {description}")


def release_pages() -> None:
    """Drop the mapped pages touched so far: they count as resident, and reload on demand."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapping in list(_OPEN_MAPS):
            mapping.madvise(mmap.MADV_DONTNEED)
