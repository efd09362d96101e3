"""Calibration data: found, checked against the model's inputs, and then read one sample at a time."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import Array, Graph, Sym, Value
from nnferry.ir.types import format_shape
from nnferry.quantize.settings import Settings
from nnferry.samples import images

Feeds: TypeAlias = "dict[str, Array]"

_ARRAY_SUFFIXES = (".npz", ".npy")


@dataclass(frozen=True)
class Sample:
    label: str
    read: Callable[[Sequence[Value]], Mapping[str, Any]]  # given the model's inputs

    def feeds(self, graph: Graph) -> Feeds:
        arrays, names = dict(self.read(graph.inputs)), [value.name or "" for value in graph.inputs]
        if list(arrays) == [f"arr_{index}" for index in range(len(names))]:  # saved without names
            arrays = dict(zip(names, arrays.values(), strict=True))
        if missing := [name for name in names if name not in arrays]:
            held = ", ".join(map(str, arrays)) or "nothing"
            raise Error(f"{self.label} has no array for input {', '.join(missing)}; it holds {held}")
        feeds = {name: self._fitted(arrays[name], value) for name, value in zip(names, graph.inputs, strict=True)}
        self._check_shared_sizes(feeds, graph.inputs)
        return feeds

    def _fitted(self, item: Any, value: Value) -> Array:
        try:
            array = np.asarray(item)
        except (ValueError, TypeError) as error:
            raise Error(f"{self.label}: the data for input {value.name} is no array ({error})") from error
        if array.ndim == value.rank - 1 and _fits((1, *array.shape), value):
            array = array[None]
        if not _fits(array.shape, value) or (array.size == 0 and value.size != 0 and value.type.is_static):
            raise Error(
                f"{self.label}: input {value.name} is {value.type}, but its array is {format_shape(array.shape)}"
            )
        with np.errstate(all="ignore"):
            cast = array.astype(value.dtype, copy=False) if array.dtype.kind in "fiub" else None
        if cast is None or not (value.is_float or np.array_equal(cast, array)):
            raise Error(
                f"{self.label}: input {value.name} is {value.dtype}, which cannot hold its {array.dtype} values"
            )
        if not np.isfinite(cast).all():
            raise Error(f"{self.label}: the array for input {value.name} is not finite (it holds NaN or infinity)")
        return cast

    def _check_shared_sizes(self, feeds: Feeds, inputs: Sequence[Value]) -> None:
        if feeds and not any(array.size for array in feeds.values()):
            raise Error(f"{self.label} is empty")
        seen: dict[Sym, int] = {}
        for value, array in zip(inputs, feeds.values(), strict=True):
            for size, given in zip(value.shape, array.shape, strict=True):
                if isinstance(size, Sym) and seen.setdefault(size, given) != given and 1 not in (given, seen[size]):
                    raise Error(f"{self.label}: size {size} is {given} in input {value.name}, but {seen[size]} before")


def _fits(shape: tuple[int, ...], value: Value) -> bool:
    sizes = zip(value.shape, shape, strict=False)
    return len(shape) == value.rank and all(size == given or not isinstance(size, int) for size, given in sizes)


def find_samples(settings: Settings) -> list[Sample]:
    """Whatever can be refused without the model is refused here."""
    given = settings.calibration
    if given is None:
        samples, label = [], ""
    elif isinstance(given, str | os.PathLike):
        path, label = Path(given), f"the calibration data {given}"
        samples = list(_folder(path, settings) if path.is_dir() else _stacked(_load(path), label))
    elif isinstance(given, Mapping):
        samples, label = list(_stacked(given, "the calibration data")), "the calibration data"
    elif isinstance(given, Iterable):
        samples, label = list(_listed(given)), "the calibration data"
    else:
        raise UsageError(f"calibration takes a path, or an iterable of dicts of arrays, not {type(given).__name__}")
    if given is not None and not samples:
        raise Error(f"{label} is empty: it holds no samples")
    is_images = isinstance(given, str | os.PathLike) and Path(given).is_dir() and _files(Path(given), images.SUFFIXES)
    if not is_images and images.is_normalized(settings):
        raise UsageError("--image-mean and --image-scale are for a calibration folder of images")
    return samples


def _listed(items: Iterable[Any]) -> Iterator[Sample]:
    for index, item in enumerate(items):
        label = f"calibration sample {index}"
        if not isinstance(item, Mapping):
            raise UsageError(f"{label} must map input names to arrays, but is {type(item).__name__}")
        # A generator may refill its arrays for the next sample.
        own = {name: array.copy() if isinstance(array, np.ndarray) else array for name, array in item.items()}
        yield Sample(label, partial(_held, own))


def _held(arrays: Mapping[str, Any], inputs: Sequence[Value]) -> Mapping[str, Any]:
    return arrays


def _stacked(stacks: Mapping[str, Any], label: str) -> Iterator[Sample]:
    counts = {name: np.shape(stack)[:1] for name, stack in stacks.items()}
    if len(set(counts.values())) > 1 or () in counts.values():
        listed = ", ".join(f"{name} is {format_shape(np.shape(stack))}" for name, stack in stacks.items())
        raise Error(f"{label} must stack the same number of samples on each array's first axis, but {listed}")
    for index in range(next(iter(counts.values()), (0,))[0]):
        yield Sample(f"sample {index} of {label}", partial(_held, {name: rows[index] for name, rows in stacks.items()}))


def _files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    try:
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        return sorted(path for path in visible if path.suffix.lower() in suffixes)
    except OSError as error:
        raise Error(f"cannot read the calibration folder {folder}: {error.strerror}") from error


def _folder(folder: Path, settings: Settings) -> Iterator[Sample]:
    for path in _files(folder, (*_ARRAY_SUFFIXES, *images.SUFFIXES)):
        is_image = path.suffix.lower() in images.SUFFIXES
        read = partial(images.read_image, path, settings) if is_image else partial(_read_file, path)
        yield Sample(f"the calibration sample {path}", read)


def _read_file(path: Path, inputs: Sequence[Value]) -> Feeds:
    return _load(path)


def _load(path: Path) -> Feeds:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise Error(f"cannot read the calibration data {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = "make it with numpy.savez(path, NAME=samples), or give a folder"
        raise Error(f"the calibration data {path} is not a NumPy file of plain arrays; {advice}") from error
