"""Inputs to verify on: seeded ones in several styles, or the user's own."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nnferry.errors import Error
from nnferry.formats.runtime import Tensors
from nnferry.ir import Array, Graph, Value
from nnferry.ir.types import format_shape
from nnferry.samples.hints import integer_values
from nnferry.samples.pinning import pinned, silence_noise
from nnferry.samples.sizes import Sizes, input_shapes

# Tried in this order, until the source gives outputs that are finite and not saturated.
_RANGES = {"signed": (-1, 1), "positive": (0.05, 1), "patches": (-1, 1), "faint": (-0.02, 0.02), "strong": (1, 10)}
STYLES = tuple(_RANGES)

_PATCHES_PER_SIDE = 8


def seeded_feeds(graph: Graph, sizes: Sizes, switches: Mapping[str, Array], style: str, seed: int) -> Tensors:
    shapes = input_shapes(graph, sizes)
    sized = Graph()
    for value in graph.inputs:
        sized.add_input(value.type.with_shape(shapes[value.name or ""]), value.name)
    if not all(value.is_float for value in graph.inputs):
        with suppress(Error):  # then nothing is known of how the integers are used
            sized = pinned(graph, shapes, switches)
    feeds = {}
    for position, value in enumerate(sized.inputs):
        name, rng = value.name or "", np.random.default_rng([seed, position, STYLES.index(style)])
        if name in switches:
            array = switches[name]
        elif value.is_float and not ("mask" in name.lower() and value.rank == 2):
            array = np.asarray(rng.uniform(*_RANGES[style], value.type.static_shape), value.dtype)
            array = _patchy(array) if style == "patches" else array
        else:
            array = integer_values(sized, value, rng, cautious=style == "positive")
            array = _patchy(array) if style in STYLES[2:] and value.dtype.itemsize == 1 else array
        feeds[name] = array
    return feeds | silence_noise(graph, feeds)


def _patchy(array: Array) -> Array:
    """Flat patches, which look more like a picture than noise does."""
    for axis, size in enumerate(array.shape):
        if (side := size // _PATCHES_PER_SIDE) > 1:
            array = array.take(np.arange(size) // side * side, axis)
    return array


def nudged(feeds: Mapping[str, Array], strength: float, seed: int, quantized: set[str]) -> Tensors:
    """The inputs, moved about as far as rounding moves a model's inner values. Seeds 2k and 2k + 1 are opposite."""
    rng, sign = np.random.default_rng(seed // 2), (-1) ** seed
    moved = dict(feeds)
    for name, array in feeds.items():
        step = sign * rng.uniform(-1, 1, array.shape)
        if array.dtype.kind == "f":
            moved[name] = np.asarray(array * (1 + strength * step), array.dtype)
        elif name in quantized:
            limits = np.iinfo(array.dtype)
            moved[name] = np.asarray((array + np.round(step * 0.55)).clip(limits.min, limits.max), array.dtype)
    return moved


def given_feeds(graph: Graph, data: str | os.PathLike[str] | Mapping[str, Any]) -> Tensors:
    """The user's arrays, by input name. Arrays saved without names go by position."""
    label = "data" if isinstance(data, Mapping) else str(data)
    arrays = {name: np.asarray(item) for name, item in data.items()} if isinstance(data, Mapping) else _load(data)
    names = [value.name or "" for value in graph.inputs]
    if list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        arrays = dict(zip(names, arrays.values(), strict=True))
    if missing := [name for name in names if name not in arrays]:
        raise Error(f"{label} has no array for input {', '.join(missing)}; it holds {', '.join(arrays) or 'nothing'}")
    return {name: _fitted(arrays[name], value, label) for name, value in zip(names, graph.inputs, strict=True)}


def _load(path: str | os.PathLike[str]) -> Tensors:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Error(
            f"{path} is not a NumPy file of plain arrays; make it with numpy.savez(path, NAME=array)"
        ) from error


def _fitted(array: Array, value: Value, label: str) -> Array:
    sizes = zip(value.shape, array.shape, strict=False)
    if array.ndim != value.rank or any(isinstance(size, int) and size != given for size, given in sizes):
        raise Error(f"{label}: input {value.name} is {value.type}, but its array is {format_shape(array.shape)}")
    with np.errstate(all="ignore"):
        cast = array.astype(value.dtype) if array.dtype.kind in "fiub" else None
    if cast is None or not (value.is_float or np.array_equal(cast, array)):
        raise Error(f"{label}: input {value.name} is {value.dtype.name}, which cannot hold its {array.dtype} values")
    return cast
