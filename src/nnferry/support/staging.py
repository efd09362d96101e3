"""Write outputs in private folders beside their destinations, and move them into place only once all is well."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from nnferry.errors import Error, UsageError

# What each format appends to a model's name for weights stored outside it.
_SIDE_SUFFIXES = {".mnn": ".weight", ".onnx": ".data"}
_SEARCH_CHUNK = 1 << 22


class StagedFile(NamedTuple):
    destination: Path
    path: Path  # has the destination's name, since a model refers to its side files by name

    def side_files(self) -> list[Path]:
        return sorted(path for path in self.path.parent.iterdir() if path != self.path)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.path.parent.iterdir())


@contextmanager
def staging(destinations: Sequence[Path], sources: Sequence[Path]) -> Iterator[list[StagedFile]]:
    """Places to write. If the block ends in any exception, no destination changes and nothing is left behind."""
    _check_destinations(destinations, sources)
    with ExitStack() as cleanup:
        staged = []
        for destination in destinations:
            folder = destination.parent / f".nnferry-{os.urandom(6).hex()}"
            cleanup.callback(_remove_folder, folder)
            with writing(destination):
                folder.mkdir(0o700)
            staged.append(StagedFile(destination, folder / destination.name))
        yield staged
        _publish(staged, sources)


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {destination}: {error.strerror or error}") from error


def _check_destinations(destinations: Sequence[Path], sources: Sequence[Path]) -> None:
    seen = set()
    for destination in destinations:
        with writing(destination):
            if not destination.parent.is_dir():
                raise Error(f"cannot write {destination}: there is no folder {destination.parent}")
            if destination.exists() and not destination.is_file():
                raise Error(f"cannot write {destination}: it is {'a folder' if destination.is_dir() else 'not a file'}")
            if destination.exists() and any(source.exists() and destination.samefile(source) for source in sources):
                raise Error(f"cannot write {destination}: it is the source, which is never modified; use another name")
            place = destination.parent.resolve() / destination.name
        if place in seen:
            raise UsageError(f"{destination} is given as an output twice")
        seen.add(place)


def _publish(staged: Sequence[StagedFile], sources: Sequence[Path]) -> None:
    moves: list[tuple[Path, Path]] = []
    for file in staged:
        with writing(file.destination):
            moves += _moves_for(file, sources)
    try:
        _move(moves)
    except KeyboardInterrupt:
        _move(moves)  # a model must not be left beside another model's weights
        raise


def _moves_for(file: StagedFile, sources: Sequence[Path]) -> list[tuple[Path, Path]]:
    folder = file.destination.parent
    moves = [(side, folder / side.name) for side in file.side_files()]
    for _, place in moves:
        if _belongs_to_source(place, sources):
            raise Error(f"cannot write {place}: the source keeps its weights there; give the output another name")
    moves.append((file.path, file.destination))
    if suffix := _SIDE_SUFFIXES.get(file.destination.suffix.lower()):
        old = folder / (file.destination.name + suffix)
        is_stale = file.destination.exists() and old.is_file() and old not in dict(moves).values()
        if is_stale and not _belongs_to_source(old, sources):
            moves.append((old, file.path.with_name(old.name)))  # goes with the private folder
    return moves


def _move(moves: Sequence[tuple[Path, Path]]) -> None:
    for origin, place in moves:
        with writing(place):
            if origin.exists():
                origin.replace(place)


def _belongs_to_source(path: Path, sources: Sequence[Path]) -> bool:
    """A source that was renamed still refers to its side file by the old name."""
    if not path.exists():
        return False
    beside = [source for source in sources if source.is_file() and source.parent.samefile(path.parent)]
    return any(path.samefile(source) or _contains(source, os.fsencode(path.name)) for source in beside)


def _contains(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        tail = b""
        while chunk := file.read(_SEARCH_CHUNK):
            if text in tail + chunk:
                return True
            tail = chunk[-len(text) :]
    return False


def _remove_folder(folder: Path) -> None:
    with suppress(OSError):
        for path in list(folder.iterdir()):
            path.unlink()
        folder.rmdir()
