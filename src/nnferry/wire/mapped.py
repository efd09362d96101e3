"""Read-only file mappings whose pages can be handed back, so memory follows the largest tensor."""

from __future__ import annotations

import functools
import gc
import mmap
import os
import re
import stat
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from nnferry.errors import Error, InvalidModelError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# With the thread that opened each. Other threads change it at any time, so only copies are iterated over.
_OPEN_MAPS: dict[weakref.ref[mmap.mmap], int] = {}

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
    return view_of(mapping)


def view_of(mapping: mmap.mmap) -> memoryview:
    """From now on, `release_pages` covers it."""
    _OPEN_MAPS[weakref.ref(mapping, _OPEN_MAPS.pop)] = threading.get_ident()
    return memoryview(mapping)


def _check_download(path: Path, head: bytes) -> None:
    if head.lstrip(b"\xef\xbb\xbf").lstrip().startswith((b"version", b"<")):  # spares compiling the patterns
        for pattern, description in _FAILED_DOWNLOADS.items():
            if re.match(pattern, head):
                raise InvalidModelError(f"{path} is {description}")


def release_pages() -> None:
    """Drop the mapped pages touched so far: they count as resident, and reload on demand."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for reference in _OPEN_MAPS.copy():
            if (mapping := reference()) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)


def closes_maps(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Close the files that a call maps as it ends. Graphs link in circles, so only the collector lets go of them."""

    @functools.wraps(function)
    def closing(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        earlier = _own_maps()
        try:
            return function(*arguments, **keywords)
        except Error as error:
            _clear_frames(error)
            raise
        finally:
            for generation in (1, 2):  # the young objects are few, and usually all of ours
                if _own_maps() - earlier:
                    gc.collect(generation)

    return closing


def _own_maps() -> set[weakref.ref[mmap.mmap]]:
    return {reference for reference, thread in _OPEN_MAPS.copy().items() if thread == threading.get_ident()}


def _clear_frames(error: BaseException | None) -> None:
    import traceback

    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
