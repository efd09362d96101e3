"""Write outputs in private folders beside their destinations, and move them into place only once all is well."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nnferry.errors import Error, UsageError
from nnferry.support.record import Record

_SEARCH_CHUNK = 1 << 22


class Destination(Record):
    """A file, a file with companions, or a folder."""

    path: Path
    companions: Sequence[Path] = ()  # those that an earlier output of this name may have left
    is_own_folder: Callable[[Path], bool] | None = None  # set for a folder: whether an existing one may be replaced


class StagedFile(Record):
    destination: Destination
    path: Path  # has the destination's name, since a model refers to its side files by name

    def side_files(self) -> list[Path]:
        return sorted(path for path in self.path.parent.iterdir() if path != self.path)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.path.parent.rglob("*") if path.is_file())


@contextmanager
def staging(destinations: Sequence[Destination], sources: Sequence[Path]) -> Iterator[list[StagedFile]]:
    """Places to write. If the block ends in any exception, no destination changes and nothing is left behind."""
    _check_destinations(destinations, sources)
    with ExitStack() as cleanup:
        staged = []
        for destination in destinations:
            folder = destination.path.parent / f".nnferry-{os.urandom(6).hex()}"
            cleanup.callback(_remove_folder, folder)
            with writing(destination.path):
                folder.mkdir(0o700)
            staged.append(StagedFile(destination, folder / destination.path.name))
        yield staged
        _publish(staged, sources)


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {destination}: {error.strerror or error}") from error


def _check_destinations(destinations: Sequence[Destination], sources: Sequence[Path]) -> None:
    seen = set()
    for destination in destinations:
        path = destination.path
        with writing(path):
            if obstacle := _obstacle(destination, sources):
                raise Error(f"cannot write {path}: {obstacle}")
            place = path.parent.resolve() / path.name
        if place in seen:
            raise UsageError(f"{path} is given as an output twice")
        seen.add(place)


def _obstacle(destination: Destination, sources: Sequence[Path]) -> str | None:
    path = destination.path
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if not path.exists():
        return None
    if destination.is_own_folder is None:
        if not path.is_file():
            return f"it is {'a folder' if path.is_dir() else 'not a file'}"
    elif not (path.is_dir() and destination.is_own_folder(path)):
        return "it exists, and is not a folder that nnferry wrote; remove it or use another name"
    elif any(path.resolve() in source.resolve().parents for source in sources):
        return "it holds the source, which is never modified; use another name"
    if any(source.exists() and path.samefile(source) for source in sources):
        return "it is the source, which is never modified; use another name"
    return None


def _publish(staged: Sequence[StagedFile], sources: Sequence[Path]) -> None:
    moves: list[tuple[Path, Path]] = []
    for file in staged:
        with writing(file.destination.path):
            moves += _moves_for(file, sources)
    try:
        _move(moves)
    except KeyboardInterrupt:
        _move(moves)  # a model must not be left beside another model's weights
        raise


def _moves_for(file: StagedFile, sources: Sequence[Path]) -> list[tuple[Path, Path]]:
    destination = file.destination.path
    moves = [(side, destination.with_name(side.name)) for side in file.side_files()]
    for _, place in moves:
        if _belongs_to_source(place, sources):
            raise Error(f"cannot write {place}: the source keeps its weights there; give the output another name")
    moves.append((file.path, destination))
    for old in file.destination.companions:
        is_stale = destination.exists() and old.is_file() and old not in dict(moves).values()
        if is_stale and not _belongs_to_source(old, sources):
            moves.append((old, file.path.with_name(old.name)))  # goes with the private folder
    return moves


def _move(moves: Sequence[tuple[Path, Path]]) -> None:
    for origin, place in moves:
        with writing(place):
            if origin.is_dir() and place.exists():
                _replace_folder(origin, place)
            elif origin.exists():
                origin.replace(place)


def _replace_folder(origin: Path, place: Path) -> None:
    """No single call swaps two folders, so the old one steps aside, and comes back if the new one does not arrive."""
    aside = origin.with_name(f"{origin.name}.old")
    try:
        place.rename(aside)
        origin.rename(place)
    finally:
        if aside.exists() and not place.exists():
            aside.rename(place)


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
            if path.is_dir() and not path.is_symlink():
                _remove_folder(path)
            else:
                path.unlink()
        folder.rmdir()
