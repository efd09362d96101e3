"""Calibration data: found, checked against the model's inputs, and then read one sample at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import Array, Graph, Sym, Value
from nnferry.ir.types import Tensors, format_shape
from nnferry.options import QuantizeOptions
from nnferry.samples import images
from nnferry.samples.load import fits, fitted, for_inputs, load_arrays

_ARRAY_SUFFIXES = (".npz", ".npy")


@dataclass(frozen=True)
class Sample:
    label: str
    read: Callable[[Sequence[Value]], Mapping[str, Any]]  # given the model's inputs

    def feeds(self, graph: Graph) -> Tensors:
        items = zip(for_inputs(self.read(graph.inputs), graph.inputs, self.label), graph.inputs, strict=True)
        feeds = {value.name or "": self._fitted(item, value) for item, value in items}
        self._check_shared_sizes(feeds, graph.inputs)
        return feeds

    def _fitted(self, item: Any, value: Value) -> Array:
        try:
            array = np.asarray(item)
        except (ValueError, TypeError) as error:
            raise Error(f"{self.label}: the data for input {value.name} is no array ({error})") from error
        if array.ndim == value.rank - 1 and fits((1, *array.shape), value):
            array = array[None]
        cast = fitted(array, value, self.label)
        if not np.isfinite(cast).all():
            raise Error(f"{self.label}: the array for input {value.name} is not finite (it holds NaN or infinity)")
        return cast

    def _check_shared_sizes(self, feeds: Tensors, inputs: Sequence[Value]) -> None:
        if feeds and not any(array.size for array in feeds.values()):
            raise Error(f"{self.label} is empty")
        seen: dict[Sym, int] = {}
        for value, array in zip(inputs, feeds.values(), strict=True):
            for size, given in zip(value.shape, array.shape, strict=True):
                if isinstance(size, Sym) and seen.setdefault(size, given) != given and 1 not in (given, seen[size]):
                    raise Error(f"{self.label}: size {size} is {given} in input {value.name}, but {seen[size]} before")


def find_samples(options: QuantizeOptions) -> list[Sample]:
    """Whatever can be refused without the model is refused here."""
    given = options.calibration
    if given is None:
        samples, label = [], ""
    elif isinstance(given, str | os.PathLike):
        path, label = Path(given), f"the calibration data {given}"
        samples = list(_folder(path, options) if path.is_dir() else _stacked(_load(path), label))
    elif isinstance(given, Mapping):
        samples, label = list(_stacked(given, "the calibration data")), "the calibration data"
    elif isinstance(given, Iterable):
        samples, label = list(_listed(given)), "the calibration data"
    else:
        raise UsageError(f"calibration takes a path, or an iterable of dicts of arrays, not {type(given).__name__}")
    if given is not None and not samples:
        raise Error(f"{label} is empty: it holds no samples")
    is_images = isinstance(given, str | os.PathLike) and Path(given).is_dir() and _files(Path(given), images.SUFFIXES)
    if not is_images and images.is_normalized(options):
        raise UsageError("--image-mean and --image-scale are for a calibration folder of images")
    return samples


def _listed(items: Iterable[Any]) -> Iterator[Sample]:
    for index, item in enumerate(items):
        label = f"calibration sample {index}"
        if not isinstance(item, Mapping):
            raise UsageError(f"{label} must map input names to arrays, but is {type(item).__name__}")
        # A generator may refill its arrays for the next sample.
        own = {name: array.copy() if isinstance(array, np.ndarray) else array for name, array in item.items()}
        yield Sample(label, partial(_given, own))


def _given(arrays: Mapping[str, Any], inputs: Sequence[Value]) -> Mapping[str, Any]:
    return arrays


def _stacked(stacks: Mapping[str, Any], label: str) -> Iterator[Sample]:
    counts = {name: np.shape(stack)[:1] for name, stack in stacks.items()}
    if len(set(counts.values())) > 1 or () in counts.values():
        listed = ", ".join(f"{name} is {format_shape(np.shape(stack))}" for name, stack in stacks.items())
        raise Error(f"{label} must stack the same number of samples on each array's first axis, but {listed}")
    for index in range(next(iter(counts.values()), (0,))[0]):
        yield Sample(
            f"sample {index} of {label}", partial(_given, {name: rows[index] for name, rows in stacks.items()})
        )


def _files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    try:
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        return sorted(path for path in visible if path.suffix.lower() in suffixes)
    except OSError as error:
        raise Error(f"cannot read the calibration folder {folder}: {error.strerror}") from error


def _folder(folder: Path, options: QuantizeOptions) -> Iterator[Sample]:
    for path in _files(folder, (*_ARRAY_SUFFIXES, *images.SUFFIXES)):
        is_image = path.suffix.lower() in images.SUFFIXES
        read = partial(images.read_image, path, options) if is_image else partial(_read_file, path)
        yield Sample(f"the calibration sample {path}", read)


def _read_file(path: Path, inputs: Sequence[Value]) -> Tensors:
    return _load(path)


def _load(path: Path) -> Tensors:
    return load_arrays(
        path, f"the calibration data {path}", "make it with numpy.savez(path, NAME=samples), or give a folder"
    )


def evenly_spaced(samples: Sequence[Sample], count: int) -> Sequence[Sample]:
    """At most `count` of them, from the first on."""
    return samples[:: math.ceil(len(samples) / count)]
