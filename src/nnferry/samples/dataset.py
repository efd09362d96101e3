"""The user's data, to calibrate or verify on: found first, and then read one sample at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nnferry.errors import Error, UsageError
from nnferry.ir import Array, Sym, Value
from nnferry.ir.types import Tensors, format_shape
from nnferry.options import PixelOptions
from nnferry.samples import images
from nnferry.samples.load import fits, fitted, for_inputs, load_arrays

_ARRAY_SUFFIXES = (".npz", ".npy")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Sample:
    label: str
    read: Callable[[Sequence[Value]], Mapping[str, Any]]  # given the model's inputs
    folder: str = ""  # the subfolder that it lies in, which may name its class
    is_image: bool = False

    def feeds(self, inputs: Sequence[Value]) -> Tensors:
        items = zip(for_inputs(self.read(inputs), inputs, self.label), inputs, strict=True)
        return {value.name or "": self._fitted(item, value) for item, value in items}

    def _fitted(self, item: Any, value: Value) -> Array:
        try:
            array = np.asarray(item)
        except (ValueError, TypeError) as error:
            raise Error(f"{self.label}: the data for input {value.name} is no array ({error})") from error
        if array.ndim == value.rank - 1 and fits((1, *array.shape), value):
            array = array[None]
        return fitted(array, value, self.label)

    def check_for_calibration(self, inputs: Sequence[Value]) -> None:
        """Ranges cannot be measured on all that a model may be verified on."""
        feeds = self.feeds(inputs)
        for name, array in feeds.items():
            if not np.isfinite(array).all():
                raise Error(f"{self.label}: the array for input {name} is not finite (it holds NaN or infinity)")
        if feeds and not any(array.size for array in feeds.values()):
            raise Error(f"{self.label} is empty")
        seen: dict[Sym, int] = {}
        for value, array in zip(inputs, feeds.values(), strict=True):
            for size, given in zip(value.shape, array.shape, strict=True):
                if isinstance(size, Sym) and seen.setdefault(size, given) != given and 1 not in (given, seen[size]):
                    raise Error(f"{self.label}: size {size} is {given} in input {value.name}, but {seen[size]} before")


class Dataset:
    """Whatever can be refused without the model is refused on opening. `what` says which data it is, in messages."""

    def __init__(self, given: Any, pixels: PixelOptions, what: str) -> None:
        self._label = f"the {what} data"
        self._arrays: Mapping[str, Any] | None = None
        self._samples: list[Sample] = []
        if isinstance(given, str | os.PathLike):
            self._label += f" {given}"
            if Path(given).is_dir():
                self._samples = list(_folder(Path(given), pixels, what))
            else:
                self._arrays = load_arrays(Path(given), self._label)
        elif isinstance(given, Mapping):
            self._arrays = given
        elif isinstance(given, Iterable):
            self._samples = list(_listed(given, what))
        else:
            raise UsageError(f"{self._label} must be a path, or dicts of arrays, not {type(given).__name__}")
        if self._arrays is None and not self._samples:
            raise self._empty()
        self.has_images = any(sample.is_image for sample in self._samples)
        self._is_raw = self.has_images and pixels._replace(order="rgb") == PixelOptions()

    def samples(self, inputs: Sequence[Value] | None = None) -> list[Sample]:
        """Arrays hold samples stacked on their first axis. If `inputs` are given and they fit those, they are one."""
        if self._arrays is None:
            return self._samples
        if inputs is not None:
            items = zip(for_inputs(self._arrays, inputs, self._label), inputs, strict=True)
            if not _are_stacked(list(items)):
                return [Sample(self._label, partial(_given, self._arrays))]
        if not (samples := list(_stacked(self._arrays, self._label))):
            raise self._empty()
        return samples

    def warnings(self, inputs: Sequence[Value]) -> list[str]:
        if not self._is_raw or not any(value.is_float for value in inputs):
            return []
        advice = "if the model takes another range, give --image-scale (such as 1/255) and --image-mean"
        return [f"the images were used as raw pixels, from 0 to 255; {advice}"]

    def _empty(self) -> Error:
        return Error(f"{self._label} is empty: it holds no samples")


def check_pixel_options(pixels: PixelOptions, *datasets: Dataset | None) -> None:
    if pixels != PixelOptions() and not pixels.camera and not any(each and each.has_images for each in datasets):
        raise UsageError(
            "--image-mean and --image-scale are for a folder of images, as --calibration or --data, or for "
            "--image-input; so is --image-order"
        )


def _are_stacked(items: Sequence[tuple[Any, Value]]) -> bool:
    """Arrays that fit in neither way are taken as one sample, whose refusal then shows their whole shape."""
    shapes = [(np.shape(item), value) for item, value in items]
    if all(fits(shape, value) for shape, value in shapes):
        return False
    return all(shape and (fits(shape[1:], value) or fits((1, *shape[1:]), value)) for shape, value in shapes)


def _listed(items: Iterable[Any], what: str) -> Iterator[Sample]:
    for index, item in enumerate(items):
        label = f"{what} sample {index}"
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


def _folder(root: Path, pixels: PixelOptions, what: str) -> Iterator[Sample]:
    for path in _files(root, ()):
        label, (*folders, _) = f"the {what} sample {path}", path.relative_to(root).parts
        if path.suffix.lower() in images.SUFFIXES:
            yield Sample(label, partial(images.read_image, path, pixels), "/".join(folders), is_image=True)
        elif path.suffix.lower() in _ARRAY_SUFFIXES:
            yield Sample(label, partial(_read_file, path, label), "/".join(folders))


def _files(folder: Path, above: Sequence[Path]) -> Iterator[Path]:
    """Links are followed, unless they lead back up. Hidden entries are what file managers and editors leave."""
    try:
        place, paths = folder.resolve(), sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"cannot read the folder {folder}: {error.strerror}") from error
    for path in paths if place not in above else ():
        if not path.name.startswith((".", "__MACOSX")):
            yield from _files(path, [*above, place]) if path.is_dir() else [path]


def _read_file(path: Path, label: str, inputs: Sequence[Value]) -> Tensors:
    return load_arrays(path, label)


def evenly_spaced(samples: Sequence[Item], count: int) -> Sequence[Item]:
    """At most `count` of them, from the first on."""
    return samples[:: math.ceil(len(samples) / count)]
