"""Read-only file mappings whose pages can be handed back, so memory follows the largest tensor."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from pathlib import Path

from nnferry.errors import Error

_OPEN_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def map_file(path: Path) -> memoryview:
    """The file's bytes. The mapping lives as long as any slice of the view."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Error(f"{path} is not a regular file")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return memoryview(b"")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    _OPEN_MAPS.add(mapping)
    return memoryview(mapping)


def release_pages() -> None:
    """Drop the mapped pages touched so far: they count as resident, and reload on demand."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapping in list(_OPEN_MAPS):
            mapping.madvise(mmap.MADV_DONTNEED)
